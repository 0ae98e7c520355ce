import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a group, on Apache Kafka's Java client. See ../../suites/test_groups.py. */
void main(String[] arguments) {
    var settings = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", arguments[1],
            "group.id", arguments[2],
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false));
    if (arguments[0].equals("consumer")) {
        settings.put("group.protocol", "consumer");
    } else {
        var assignor = arguments[0].equals("eager") ? "RangeAssignor" : "CooperativeStickyAssignor";
        settings.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor);
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 500);
    }
    var inputEnds = CompletableFuture.runAsync(this::drainInput);
    try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
        consumer.subscribe(List.of(arguments[2]));
        while (!inputEnds.isDone()) {
            for (var record : consumer.poll(Duration.ofMillis(500))) {
                IO.println(record.partition() + " " + record.offset());
            }
            try {
                consumer.commitSync();
            } catch (CommitFailedException | RebalanceInProgressException error) {
                System.err.println(error);
            }
        }
    }
}

void drainInput() {
    try {
        System.in.readAllBytes();
    } catch (IOException error) {
        System.err.println(error);
    }
}
