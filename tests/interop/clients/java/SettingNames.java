import org.apache.kafka.coordinator.group.GroupConfig;
import org.apache.kafka.server.config.AbstractKafkaConfig;
import org.apache.kafka.server.config.QuotaConfig;
import org.apache.kafka.storage.internals.log.LogConfig;

/** Prints a line of "Broker NAME", "Topic NAME" or "Group NAME" for every setting that Apache Kafka defines. */
void main() {
    AbstractKafkaConfig.CONFIG_DEF.names().forEach(name -> IO.println("Broker " + name));
    QuotaConfig.brokerQuotaConfigs().names().forEach(name -> IO.println("Broker " + name));
    LogConfig.configDefCopy().names().forEach(name -> IO.println("Topic " + name));
    GroupConfig.configNames().forEach(name -> IO.println("Group " + name));
}
