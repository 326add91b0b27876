import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.pulsar.broker.loadbalance.extensions.channel.ServiceUnitStateData;
import org.apache.pulsar.broker.loadbalance.extensions.channel.ServiceUnitStateDataConflictResolver;
import org.apache.pulsar.common.util.ObjectMapperFactory;

/** Reads pairs of states, one JSON value a line. For each it prints "y" if Pulsar lets the second replace the first. */
public class StateRules {
    public static void main(String[] arguments) throws Exception {
        var lines = Files.readAllLines(Path.of(arguments[0]));
        var reader = ObjectMapperFactory.getMapper().reader().forType(ServiceUnitStateData.class);
        var resolver = new ServiceUnitStateDataConflictResolver();
        var verdicts = new StringBuilder();
        for (int at = 0; at < lines.size(); at += 2) {
            boolean kept = resolver.shouldKeepLeft(reader.readValue(lines.get(at)), reader.readValue(lines.get(at + 1)));
            verdicts.append(kept ? 'n' : 'y');
        }
        System.out.println(verdicts);
    }
}
