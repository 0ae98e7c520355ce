package main

import (
	"time"

	"github.com/IBM/sarama"
)

type saramaLibrary struct {
	seeds    []string
	producer sarama.AsyncProducer
}

func connectSarama(address string) (library, error) {
	return &saramaLibrary{seeds: []string{address}}, nil
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	return config
}

func (s *saramaLibrary) open(r request) error {
	config := saramaConfig()
	if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return err
	}
	config.Producer.RequiredAcks = sarama.RequiredAcks(r.Acks)
	config.Producer.Idempotent = r.Idempotent
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewAsyncProducer(s.seeds, config)
	if err != nil {
		return err
	}
	s.producer = producer
	go func() {
		for sent := range producer.Successes() {
			sent.Metadata.(func(int64, error))(sent.Offset, nil)
		}
	}()
	go func() {
		for failed := range producer.Errors() {
			failed.Msg.Metadata.(func(int64, error))(-1, failed.Err)
		}
	}()
	return nil
}

func (s *saramaLibrary) send(topic string, r record, done func(int64, error)) {
	message := &sarama.ProducerMessage{
		Topic: topic, Partition: r.Partition, Timestamp: time.UnixMilli(r.Timestamp), Metadata: done,
		Key: sarama.ByteEncoder(toBytes(r.Key)), Value: sarama.ByteEncoder(toBytes(r.Value)),
	}
	for _, header := range r.Headers {
		message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
	}
	s.producer.Input() <- message
}

func (s *saramaLibrary) close() error {
	return s.producer.Close()
}

func (s *saramaLibrary) consume(r request) ([]record, error) {
	consumer, err := sarama.NewConsumer(s.seeds, saramaConfig())
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(r.Topic, r.Partition, r.Offset)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	var records []record
	for len(records) < int(r.Count) {
		select {
		case err := <-partition.Errors():
			return nil, err
		case m := <-partition.Messages():
			headers := [][2]string{}
			for _, header := range m.Headers {
				headers = append(headers, [2]string{string(header.Key), string(header.Value)})
			}
			records = append(records, record{m.Partition, m.Offset, m.Timestamp.UnixMilli(), toText(m.Key), toText(m.Value), headers})
		}
	}
	return records, nil
}

func (s *saramaLibrary) offsetAt(r request) (int64, error) {
	client, err := sarama.NewClient(s.seeds, saramaConfig())
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return client.GetOffset(r.Topic, r.Partition, r.Timestamp)
}

// administer connects anew for each call, so that none meets a connection from before a restart.
func (s *saramaLibrary) administer(call func(sarama.ClusterAdmin) error) error {
	admin, err := sarama.NewClusterAdmin(s.seeds, saramaConfig())
	if err != nil {
		return err
	}
	defer admin.Close()
	return call(admin)
}

func (s *saramaLibrary) brokers() (ids []int32, err error) {
	err = s.administer(func(admin sarama.ClusterAdmin) error {
		brokers, _, err := admin.DescribeCluster()
		for _, broker := range brokers {
			ids = append(ids, broker.ID())
		}
		return err
	})
	return ids, err
}

func (s *saramaLibrary) topics() (map[string]int, error) {
	counts := map[string]int{}
	return counts, s.administer(func(admin sarama.ClusterAdmin) error {
		listed, err := admin.ListTopics()
		for name, topic := range listed {
			counts[name] = int(topic.NumPartitions)
		}
		return err
	})
}

func (s *saramaLibrary) createTopic(r request) error {
	detail := &sarama.TopicDetail{NumPartitions: r.Count, ReplicationFactor: -1, ConfigEntries: r.Settings}
	return s.administer(func(admin sarama.ClusterAdmin) error { return admin.CreateTopic(r.Topic, detail, false) })
}

func (s *saramaLibrary) growTopic(r request) error {
	return s.administer(func(admin sarama.ClusterAdmin) error { return admin.CreatePartitions(r.Topic, r.Count, nil, false) })
}

func (s *saramaLibrary) deleteTopic(r request) error {
	return s.administer(func(admin sarama.ClusterAdmin) error { return admin.DeleteTopic(r.Topic) })
}

func (s *saramaLibrary) settings(r request) (map[string]string, error) {
	values := map[string]string{}
	return values, s.administer(func(admin sarama.ClusterAdmin) error {
		resource := &sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic}
		results, err := admin.DescribeConfigs([]*sarama.ConfigResource{resource}, sarama.DescribeConfigsOptions{})
		for _, result := range results {
			for _, entry := range result.Configs {
				values[entry.Name] = entry.Value
			}
		}
		return err
	})
}

func (s *saramaLibrary) setSettings(r request) error {
	changes := map[string]sarama.IncrementalAlterConfigsEntry{}
	for name, value := range r.Settings {
		changes[name] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: value}
	}
	return s.administer(func(admin sarama.ClusterAdmin) error {
		return admin.IncrementalAlterConfig(sarama.TopicResource, r.Topic, changes, false)
	})
}

func (s *saramaLibrary) deleteRecords(r request) error {
	return s.administer(func(admin sarama.ClusterAdmin) error {
		return admin.DeleteRecords(r.Topic, map[int32]int64{r.Partition: r.Offset})
	})
}
