import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.LedgerEntry;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.LedgerEntries;
import org.apache.bookkeeper.conf.ClientConfiguration;

/** BookKeeper's own client, set up as Pulsar sets it up. Takes a command a line, and answers with a line. */
public class Ledgers {
    private static final HexFormat HEX = HexFormat.of();
    private final Map<Long, LedgerHandle> writers = new HashMap<>();
    private final BookKeeper client;

    Ledgers(String uri) throws Exception {
        ClientConfiguration settings = new ClientConfiguration();
        settings.setMetadataServiceUri(uri);
        settings.setUseV2WireProtocol(true);
        settings.setZkTimeout(60_000);
        settings.setAddEntryTimeout(30);
        settings.setReadEntryTimeout(30);
        settings.setThrottleValue(0);
        settings.setStickyReadsEnabled(true);
        settings.setNettyMaxFrameSizeBytes(5 * 1024 * 1024 + 10 * 1024);
        client = new BookKeeper(settings);
    }

    public static void main(String[] arguments) throws Exception {
        Ledgers ledgers = new Ledgers(arguments[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        System.out.println("ok");
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println("ok " + ledgers.run(line.split(" ")));
            } catch (BKException error) {
                System.out.println("error " + error.getClass().getSimpleName());
            }
        }
        System.exit(0);
    }

    private Object run(String[] words) throws Exception {
        return switch (words[0]) {
            case "create" -> create(words);
            case "add" -> writers.get(Long.valueOf(words[1])).addEntry(bytes(words[2]));
            case "close" -> close(words);
            case "read" -> read(open(words));
            case "labels" -> labels(open(words));
            case "flood" -> flood(words);
            case "scan" -> scan(open(words), Integer.parseInt(words[4]), words[5].equals("batch"));
            case "cpu" -> ProcessHandle.current().info().totalCpuDuration().map(Duration::toMillis).orElseThrow();
            default -> throw new IllegalArgumentException(words[0]);
        };
    }

    /** Bytes travel as "x" and hex digits, so that none are still a word. */
    private static byte[] bytes(String word) {
        return HEX.parseHex(word.substring(1));
    }

    private long create(String[] words) throws Exception {
        LedgerHandle writer = client.createLedger(
                Integer.parseInt(words[1]), Integer.parseInt(words[2]), Integer.parseInt(words[3]),
                BookKeeper.DigestType.valueOf(words[4]), bytes(words[5]),
                Map.of("application", "java".getBytes(StandardCharsets.UTF_8)));
        writers.put(writer.getId(), writer);
        return writer.getId();
    }

    private long close(String[] words) throws Exception {
        LedgerHandle writer = writers.remove(Long.valueOf(words[1]));
        writer.close();
        return writer.getLastAddConfirmed();
    }

    /** Recovers the ledger if it is open, and refuses it if its digest or password is another. */
    private LedgerHandle open(String[] words) throws Exception {
        return client.openLedger(Long.parseLong(words[1]), BookKeeper.DigestType.valueOf(words[2]), bytes(words[3]));
    }

    private String read(LedgerHandle ledger) throws Exception {
        List<String> words = new ArrayList<>(List.of(Long.toString(ledger.getLength())));
        if (ledger.getLastAddConfirmed() >= 0) {
            for (LedgerEntry entry : Collections.list(ledger.readEntries(0, ledger.getLastAddConfirmed()))) {
                words.add("x" + HEX.formatHex(entry.getEntry()));
            }
        }
        ledger.close();
        return String.join(" ", words);
    }

    private String labels(LedgerHandle ledger) throws Exception {
        List<String> words = new ArrayList<>();
        new TreeMap<>(ledger.getCustomMetadata()).forEach((key, value) -> words.add(key + "=" + HEX.formatHex(value)));
        ledger.close();
        return String.join(" ", words);
    }

    private long flood(String[] words) throws Exception {
        LedgerHandle writer = writers.get(Long.valueOf(words[1]));
        int count = Integer.parseInt(words[2]);
        int inFlight = Integer.parseInt(words[4]);
        byte[] payload = new byte[Integer.parseInt(words[3])];
        new Random().nextBytes(payload);
        Semaphore room = new Semaphore(inFlight);
        AtomicInteger failure = new AtomicInteger(BKException.Code.OK);
        for (int n = 0; n < count; n++) {
            room.acquire();
            writer.asyncAddEntry(payload, (status, ledger, entry, context) -> {
                failure.compareAndSet(BKException.Code.OK, status);
                room.release();
            }, null);
        }
        room.acquire(inFlight);
        if (failure.get() != BKException.Code.OK) {
            throw BKException.create(failure.get());
        }
        return writer.getLength();
    }

    /** Reads a group at a time. */
    private long scan(LedgerHandle ledger, int group, boolean batch) throws Exception {
        long last = ledger.getLastAddConfirmed();
        long size = 0;
        for (long next = 0; next <= last; ) {
            try (LedgerEntries entries = batch
                    ? ledger.batchRead(next, (int) Math.min(group, last - next + 1), 0)
                    : ledger.read(next, Math.min(next + group - 1, last))) {
                for (org.apache.bookkeeper.client.api.LedgerEntry entry : entries) {
                    size += entry.getEntryBuffer().readableBytes();
                    next++;
                }
            }
        }
        ledger.close();
        return size;
    }
}
