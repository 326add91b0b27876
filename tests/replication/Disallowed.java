import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/** Sends three messages, of which the second names a cluster that is not allowed. Fails unless just that is refused. */
public class Disallowed {
    public static void main(String[] arguments) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            var producer = client.newProducer().topic(arguments[1]).create();
            producer.send("before".getBytes());
            try {
                producer.newMessage().replicationClusters(List.of("mars")).value("refused".getBytes()).send();
                throw new IllegalStateException("the message was taken");
            } catch (PulsarClientException.NotAllowedException expected) {
                producer.send("after".getBytes());
            }
            var reader = client.newReader().topic(arguments[2]).startMessageId(MessageId.earliest).create();
            var message = reader.readNext();
            if (!"eu".equals(message.getReplicatedFrom()) || !message.getProperties().isEmpty()) {
                throw new IllegalStateException("the replicated message has changed");
            }
        }
    }
}
