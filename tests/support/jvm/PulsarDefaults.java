import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Collection;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.pulsar.broker.ServiceConfiguration;

/** Prints each setting of Apache Pulsar's broker with its default, as key=value. */
public class PulsarDefaults {
    public static void main(String[] arguments) throws Exception {
        ServiceConfiguration defaults = new ServiceConfiguration();
        Map<String, String> found = new TreeMap<>();
        for (Field field : ServiceConfiguration.class.getDeclaredFields()) {
            if (!Modifier.isStatic(field.getModifiers()) && !field.getName().equals("properties")) {
                field.setAccessible(true);
                found.put(field.getName(), text(field.get(defaults)));
            }
        }
        found.forEach((key, value) -> System.out.println(key + "=" + value));
    }

    private static String text(Object value) {
        if (value instanceof Optional<?> optional) {
            return text(optional.orElse(null));
        }
        if (value instanceof Map<?, ?> map) {
            return text(map.entrySet());
        }
        if (value instanceof Collection<?> items) {
            return items.stream().map(String::valueOf).collect(Collectors.joining(","));
        }
        return value == null ? "" : value.toString();
    }
}
