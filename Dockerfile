# The full image has the C compiler that the kernels need.
FROM python:3.12-bookworm AS build
COPY pyproject.toml setup.py constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN PIP_CONSTRAINT=/source/constraints.txt PIP_BUILD_CONSTRAINT=/source/constraints.txt \
    pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /source/
COPY --from=build /wheels /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source/*.whl \
    && python -c 'import turnout.kernels.compiled' \
    && useradd --create-home --uid 1000 turnout \
    && install --directory --owner turnout /data
# Kubernetes can tell that a user is not root only from a number.
USER 1000:1000
WORKDIR /home/turnout
VOLUME /data
# Inside a container, loopback is out of reach. Publish the ports on the host's loopback, or turn on authentication.
# These have no prefix, so that a variable of either form replaces them.
ENV bindAddress=0.0.0.0 advertisedAddress=localhost
EXPOSE 6650 8080
# As process 1, a broker would ignore SIGTERM while it starts, and nothing would collect the processes that Spark leaves.
ENTRYPOINT ["tini", "--", "turnout"]
CMD ["standalone", "--data-dir", "/data"]
