import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses what a managed service is said to refuse. A topic's name begins with the service. */
public class ServicePolicy implements CreateTopicPolicy, AlterConfigPolicy {
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check(request.topic(), request.configs());
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.resource().name(), request.configs());
    }

    private static void check(String topic, Map configs) {
        if (topic.startsWith("confluent")) {
            within(configs, "segment.bytes", 52428800L, 1073741824L);
            within(configs, "segment.ms", 14400000L, Long.MAX_VALUE);
            within(configs, "max.message.bytes", 0L, 8388608L);
            absent(configs, "unclean.leader.election.enable");
        }
        if (topic.startsWith("serverless")) {
            absent(configs, "segment.bytes");
            absent(configs, "segment.ms");
            absent(configs, "min.insync.replicas");
            absent(configs, "unclean.leader.election.enable");
            within(configs, "retention.bytes", 0L, 268435456000L);
            within(configs, "max.message.bytes", 0L, 8388608L);
        }
        if (topic.startsWith("hubs")) {
            within(configs, "max.message.bytes", 0L, 1048576L);
        }
    }

    private static void absent(Map configs, String name) {
        if (configs.containsKey(name)) {
            throw new PolicyViolationException("A setting is not allowed here.");
        }
    }

    private static void within(Map configs, String name, long least, long most) {
        if (configs.containsKey(name)) {
            long value = Long.parseLong((String) configs.get(name));
            if (value < least || value > most) {
                throw new PolicyViolationException("A value is out of range here.");
            }
        }
    }

    public void configure(Map configs) {}

    public void close() {}
}
