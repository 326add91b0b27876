import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.PulsarClient;

/**
 * Sends one message in a transaction to each topic. Only the Java client can. It commits the transaction if the topic's
 * name ends in "committed", leaves it open if that ends in "open", and otherwise aborts it.
 */
public class Transaction {
    public static void main(String[] arguments) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).enableTransaction(true).build()) {
            for (String topic : java.util.Arrays.copyOfRange(arguments, 1, arguments.length)) {
                var producer = client.newProducer().topic(topic).sendTimeout(0, TimeUnit.SECONDS).create();
                var transaction = client.newTransaction().withTransactionTimeout(1, TimeUnit.HOURS).build().get();
                producer.newMessage(transaction).value("in a transaction".getBytes()).send();
                if (topic.endsWith("committed")) {
                    transaction.commit().get();
                } else if (!topic.endsWith("open")) {
                    transaction.abort().get();
                }
            }
        }
    }
}
