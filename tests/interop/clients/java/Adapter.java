import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The adapter for Apache Kafka's Java client. See ../../suites/adapters.py. */
public final class Adapter {
    record Entry(int partition, long offset, long timestamp, String key, String value, List<List<String>> headers) {}

    record Request(
            String op, String topic, int partition, long offset, long timestamp, int count,
            String codec, int acks, boolean idempotent, Map<String, String> settings, List<Entry> records) {
        TopicPartition place() {
            return new TopicPartition(topic, partition);
        }

        ConfigResource resource() {
            return new ConfigResource(ConfigResource.Type.TOPIC, topic);
        }
    }

    private final String address;
    private final Admin admin;
    private KafkaProducer<String, String> producer;
    private List<Future<RecordMetadata>> sent = new ArrayList<>();

    private Adapter(String address) {
        this.address = address;
        admin = Admin.create(Map.of("bootstrap.servers", address));
    }

    public static void main(String[] arguments) throws Exception {
        var adapter = new Adapter(arguments[0]);
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var output = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            var reply = new HashMap<String, Object>();
            try {
                reply.put("result", adapter.serve(json.readValue(line, Request.class)));
            } catch (ExecutionException | KafkaException error) {
                reply.put("error", error.toString());
            }
            output.println(json.writeValueAsString(reply));
        }
    }

    private Object serve(Request request) throws ExecutionException, InterruptedException {
        var topic = request.topic();
        switch (request.op()) {
            case "flush": return flush();
            case "consume": return consume(request);
            case "offset_at": return offsetAt(request.place(), request.timestamp());
            case "brokers": return admin.describeCluster().nodes().get().stream().map(Node::id).toList();
            case "topics": return topics();
            case "settings": return settings(request.resource());
            default: break;
        }
        switch (request.op()) {
            case "open" -> open(request);
            case "send" -> request.records().forEach(entry -> send(topic, entry));
            case "close" -> producer.close();
            case "create_topic" -> {
                var wanted = new NewTopic(topic, Optional.of(request.count()), Optional.empty());
                admin.createTopics(List.of(wanted.configs(request.settings()))).all().get();
            }
            case "grow_topic" ->
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(request.count()))).all().get();
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "set_settings" -> setSettings(request.resource(), request.settings());
            case "delete_records" ->
                admin.deleteRecords(Map.of(request.place(), RecordsToDelete.beforeOffset(request.offset()))).all().get();
            default -> throw new IllegalArgumentException("unknown op " + request.op());
        }
        return null;
    }

    private void open(Request request) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address,
                "compression.type", request.codec(),
                "acks", String.valueOf(request.acks()),
                "enable.idempotence", request.idempotent());
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private void send(String topic, Entry entry) {
        var record = new ProducerRecord<>(topic, entry.partition(), entry.timestamp(), entry.key(), entry.value());
        entry.headers().forEach(header -> record.headers().add(header.get(0), header.get(1).getBytes(UTF_8)));
        sent.add(producer.send(record));
    }

    private List<Long> flush() throws ExecutionException, InterruptedException {
        var pending = sent;
        sent = new ArrayList<>();
        var offsets = new ArrayList<Long>();
        for (var outcome : pending) {
            offsets.add(outcome.get().offset());
        }
        return offsets;
    }

    private List<Entry> consume(Request request) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "fetch.max.wait.ms", 20);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(request.place()));
            consumer.seek(request.place(), request.offset());
            var entries = new ArrayList<Entry>();
            while (entries.size() < request.count()) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new ArrayList<List<String>>();
                    record.headers().forEach(header -> headers.add(List.of(header.key(), new String(header.value(), UTF_8))));
                    entries.add(new Entry(
                            record.partition(), record.offset(), record.timestamp(), record.key(), record.value(), headers));
                }
            }
            return entries;
        }
    }

    private long offsetAt(TopicPartition place, long timestamp) throws ExecutionException, InterruptedException {
        var ends = Map.of(-2L, OffsetSpec.earliest(), -1L, OffsetSpec.latest());
        var spec = ends.getOrDefault(timestamp, OffsetSpec.forTimestamp(timestamp));
        return admin.listOffsets(Map.of(place, spec)).partitionResult(place).get().offset();
    }

    private Map<String, Integer> topics() throws ExecutionException, InterruptedException {
        var counts = new HashMap<String, Integer>();
        var described = admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get();
        described.forEach((name, topic) -> counts.put(name, topic.partitions().size()));
        return counts;
    }

    private Map<String, String> settings(ConfigResource resource) throws ExecutionException, InterruptedException {
        var values = new HashMap<String, String>();
        var described = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        described.entries().forEach(entry -> values.put(entry.name(), entry.value()));
        return values;
    }

    private void setSettings(ConfigResource resource, Map<String, String> settings)
            throws ExecutionException, InterruptedException {
        var changes = new ArrayList<AlterConfigOp>();
        settings.forEach((name, value) ->
                changes.add(new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET)));
        admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
    }
}
