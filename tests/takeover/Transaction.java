import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.PulsarClient;

/** Sends one message to a topic in a transaction, and aborts it. Only the Java client can. */
public class Transaction {
    public static void main(String[] arguments) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).enableTransaction(true).build()) {
            var producer = client.newProducer().topic(arguments[1]).sendTimeout(0, TimeUnit.SECONDS).create();
            var transaction = client.newTransaction().build().get();
            producer.newMessage(transaction).value(new byte[1]).send();
            transaction.abort().get();
        }
    }
}
