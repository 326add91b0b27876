import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.pulsar.client.api.*;

/** Apache Pulsar's Java client, behind the lines that drivers.py describes. */
public class Driver {
    static final Map<String, String> options = new HashMap<>();
    static volatile boolean sending = true;

    public static void main(String[] arguments) throws Exception {
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            options.put(pair[0], pair[1]);
        }
        ClientBuilder builder = PulsarClient.builder().serviceUrl(options.get("url")).ioThreads(1).listenerThreads(1);
        if (options.containsKey("trust")) {
            builder.tlsTrustCertsFilePath(options.get("trust")).enableTlsHostnameVerification(true);
        }
        if (options.containsKey("token-file")) {
            String plugin = "org.apache.pulsar.client.impl.auth.AuthenticationToken";
            builder.authentication(plugin, "file://" + options.get("token-file"));
        }
        try (PulsarClient client = builder.build()) {
            run(client, options.get("topic"));
        }
        say("closed");
        System.exit(0);
    }

    static void run(PulsarClient client, String topic) throws Exception {
        List<AutoCloseable> receivers = new ArrayList<>();
        for (String each : options.get("subscriptions").split(",")) {
            if (!each.isEmpty()) {
                receivers.add(receive(client, topic, each.split(":")[0], each.split(":")[1]));
            }
        }
        int batch = Integer.parseInt(options.get("batch"));
        Producer<byte[]> producer = client.newProducer().topic(topic).blockIfQueueFull(true).maxPendingMessages(1000)
                .enableBatching(batch > 1).batchingMaxMessages(Math.max(1, batch))
                .batcherBuilder(BatcherBuilder.KEY_BASED).create();
        Thread sender = new Thread(() -> send(producer));
        say("ready");
        sender.start();

        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        orders.readLine();
        sending = false;
        sender.join();
        producer.flush();
        producer.close();
        say("stopped");
        orders.readLine();
        for (AutoCloseable receiver : receivers) {
            receiver.close();
        }
    }

    static AutoCloseable receive(PulsarClient client, String topic, String name, String type) throws Exception {
        if (type.equals("Reader")) {
            return client.newReader().topic(topic).startMessageId(MessageId.earliest)
                    .readerListener((reader, message) -> note(name, message)).create();
        }
        boolean cumulative = type.equals("Cumulative");
        return client.newConsumer().topic(topic).subscriptionName(name)
                .subscriptionType(cumulative ? SubscriptionType.Exclusive : SubscriptionType.valueOf(type))
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).isAckReceiptEnabled(true)
                .acknowledgmentGroupTime(0, TimeUnit.MILLISECONDS)
                .messageListener((consumer, message) -> {
                    int number = note(name, message);
                    (cumulative ? consumer.acknowledgeCumulativeAsync(message) : consumer.acknowledgeAsync(message))
                            .thenRun(() -> say("acked " + name + " " + number));
                }).subscribe();
    }

    static int note(String name, Message<byte[]> message) {
        int number = Integer.parseInt(new String(message.getData(), StandardCharsets.US_ASCII).trim());
        say("got " + name + " " + number + " " + shown(message.getMessageId()));
        return number;
    }

    static void send(Producer<byte[]> producer) {
        long intervalNs = (long) (1e9 / Double.parseDouble(options.get("rate")));
        for (int count = 0; sending; count++) {
            int number = count;
            byte[] body = new byte[Integer.parseInt(options.get("size"))];
            byte[] digits = Integer.toString(number).getBytes(StandardCharsets.US_ASCII);
            Arrays.fill(body, (byte) ' ');
            System.arraycopy(digits, 0, body, 0, digits.length);
            producer.newMessage().key("key").value(body).sendAsync().whenComplete((id, error) ->
                    say(error == null ? "sent " + number + " " + shown(id) : "error sending " + number + ": " + error));
            LockSupport.parkNanos(intervalNs);
        }
    }

    static String shown(MessageId id) {
        MessageIdAdv parts = (MessageIdAdv) id;
        return parts.getLedgerId() + ":" + parts.getEntryId() + ":" + Math.max(0, parts.getBatchIndex());
    }

    static void say(String line) {
        System.out.println(line.replace('\n', ' '));
    }
}
