# Bounded reading and writing of bytes, which all kernels share.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport PyObject, Py_XDECREF
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

cdef extern from "Python.h":
    PyObject* new_bytes "PyBytes_FromStringAndSize"(const char* content, Py_ssize_t size) except NULL
    char* content_of "PyBytes_AS_STRING"(PyObject* value)
    int resize_bytes "_PyBytes_Resize"(PyObject** value, Py_ssize_t size) except -1

cdef extern from "native/crc32c.h":
    void crc32c_prepare()
    uint32_t crc32c_extend(uint32_t checksum, const uint8_t* at, size_t size) noexcept

cdef extern from *:
    """
    #ifdef TURNOUT_FUZZING
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(at, size)
    #define ASAN_UNPOISON_MEMORY_REGION(at, size)
    #endif
    """
    void ASAN_POISON_MEMORY_REGION(const char* at, size_t size)
    void ASAN_UNPOISON_MEMORY_REGION(const char* at, size_t size)

crc32c_prepare()


cdef struct Span:
    const uint8_t* at
    Py_ssize_t size


cdef inline Span span_of(bytes data) except *:
    if len(data) > UINT32_MAX:
        raise ValueError("a kernel takes at most 4 GiB")
    return Span(<const uint8_t*>PyBytes_AS_STRING(data), len(data))


cdef inline Span after(Span span, Py_ssize_t size) noexcept:
    """The caller has checked that the span has so many bytes."""
    return Span(span.at + size, span.size - size)


cdef inline bint is_same(Span one, Span other) noexcept:
    return one.size == other.size and (one.size == 0 or memcmp(one.at, other.at, one.size) == 0)


cdef inline bytes copy_of(Span span):
    return PyBytes_FromStringAndSize(<const char*>span.at, span.size)


cdef inline uint32_t big_endian(const uint8_t* at) noexcept:
    return <uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3]


cdef inline uint32_t little_endian(const uint8_t* at) noexcept:
    return <uint32_t>at[3] << 24 | <uint32_t>at[2] << 16 | <uint32_t>at[1] << 8 | at[0]


# Each `put` writes into room that was reserved, and returns the place after what it wrote.

cdef inline uint8_t* put_big_endian(uint8_t* at, uint32_t value) noexcept:
    at[0], at[1], at[2], at[3] = value >> 24, value >> 16 & 255, value >> 8 & 255, value & 255
    return at + 4


cdef inline uint8_t* put_little_endian(uint8_t* at, uint32_t value) noexcept:
    at[3], at[2], at[1], at[0] = value >> 24, value >> 16 & 255, value >> 8 & 255, value & 255
    return at + 4


cdef inline uint8_t* put_span(uint8_t* at, Span span) noexcept:
    memcpy(at, span.at, span.size)
    return at + span.size


@cython.final
@cython.internal
@cython.freelist(32)
cdef class Output:
    """A `bytes` object that grows while it is written, so that finishing it copies nothing."""

    cdef PyObject* value
    cdef Py_ssize_t size, capacity

    def __dealloc__(self):
        Py_XDECREF(self.value)

    cdef inline uint8_t* reserve(self, Py_ssize_t more) except NULL:
        """Returns where up to `more` bytes may be written. They count once `keep_until` has been called."""
        if self.value == NULL:
            self.capacity = max(more, 64)
            self.value = new_bytes(NULL, self.capacity)
        elif more > self.capacity - self.size:
            self.capacity = max(self.size + more, 2 * self.capacity)
            resize_bytes(&self.value, self.capacity)
        # Under `make fuzz`, a write beyond what was reserved is a fault even where there happens to be room for it.
        ASAN_POISON_MEMORY_REGION(content_of(self.value) + self.size, self.capacity - self.size + 1)
        ASAN_UNPOISON_MEMORY_REGION(content_of(self.value) + self.size, more)
        return <uint8_t*>content_of(self.value) + self.size

    cdef inline void keep_until(self, const uint8_t* end) noexcept:
        self.size = end - <uint8_t*>content_of(self.value)

    cdef inline int add(self, const void* content, Py_ssize_t size) except -1:
        memcpy(self.reserve(size), content, size)
        self.size += size

    cdef bytes finish(self):
        """Nothing may be written afterwards."""
        if self.size == 0:
            return b""
        resize_bytes(&self.value, self.size)
        return <bytes>self.value


cdef inline Output new_output():
    return Output.__new__(Output)
