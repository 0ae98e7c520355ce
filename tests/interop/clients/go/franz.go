package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The test that drives the adapter keeps the time.
var ctx = context.Background()

type franz struct {
	seed     kgo.Opt
	admin    *kadm.Client
	producer *kgo.Client
}

func connectFranz(address string) (library, error) {
	seed := kgo.SeedBrokers(address)
	admin, err := kadm.NewOptClient(seed, kgo.MetadataMinAge(10*time.Millisecond))
	return &franz{seed: seed, admin: admin}, err
}

func (f *franz) open(r request) (err error) {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	acks := map[int16]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck(), -1: kgo.AllISRAcks()}
	options := []kgo.Opt{
		f.seed,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[r.Codec]),
		kgo.RequiredAcks(acks[r.Acks]),
		kgo.MetadataMinAge(100 * time.Millisecond),
	}
	if !r.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	f.producer, err = kgo.NewClient(options...)
	return err
}

func (f *franz) send(topic string, r record, done func(int64, error)) {
	message := &kgo.Record{
		Topic: topic, Partition: r.Partition, Timestamp: time.UnixMilli(r.Timestamp),
		Key: toBytes(r.Key), Value: toBytes(r.Value),
	}
	for _, header := range r.Headers {
		message.Headers = append(message.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
	}
	f.producer.Produce(ctx, message, func(sent *kgo.Record, err error) { done(sent.Offset, err) })
}

func (f *franz) close() error {
	f.producer.Close()
	return nil
}

func (f *franz) consume(r request) ([]record, error) {
	start := map[string]map[int32]kgo.Offset{r.Topic: {r.Partition: kgo.NewOffset().At(r.Offset)}}
	consumer, err := kgo.NewClient(f.seed, kgo.ConsumePartitions(start), kgo.FetchMaxWait(20*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	var records []record
	for len(records) < int(r.Count) {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, m := range fetches.Records() {
			headers := [][2]string{}
			for _, header := range m.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			records = append(records, record{m.Partition, m.Offset, m.Timestamp.UnixMilli(), toText(m.Key), toText(m.Value), headers})
		}
	}
	return records, nil
}

func (f *franz) offsetAt(r request) (int64, error) {
	listed, err := f.admin.ListOffsetsAfterMilli(ctx, r.Timestamp, r.Topic)
	return listed[r.Topic][r.Partition].Offset, errors.Join(err, listed.Error())
}

func (f *franz) brokers() ([]int32, error) {
	brokers, err := f.admin.ListBrokers(ctx)
	return brokers.NodeIDs(), err
}

func (f *franz) topics() (map[string]int, error) {
	listed, err := f.admin.ListTopics(ctx)
	counts := map[string]int{}
	for name, topic := range listed {
		counts[name] = len(topic.Partitions)
	}
	return counts, err
}

func (f *franz) createTopic(r request) error {
	_, err := f.admin.CreateTopic(ctx, r.Count, -1, r.Settings, r.Topic)
	return err
}

func (f *franz) growTopic(r request) error {
	replies, err := f.admin.UpdatePartitions(ctx, int(r.Count), r.Topic)
	return errors.Join(err, replies.Error())
}

func (f *franz) deleteTopic(r request) error {
	_, err := f.admin.DeleteTopic(ctx, r.Topic)
	return err
}

func (f *franz) settings(r request) (map[string]string, error) {
	described, err := f.admin.DescribeTopicConfigs(ctx, r.Topic)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, setting := range described[0].Configs {
		values[setting.Key] = setting.MaybeValue()
	}
	return values, described[0].Err
}

func (f *franz) setSettings(r request) error {
	var changes []kadm.AlterConfig
	for name, value := range r.Settings {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value})
	}
	replies, err := f.admin.AlterTopicConfigs(ctx, changes, r.Topic)
	if err != nil {
		return err
	}
	return replies[0].Err
}

func (f *franz) deleteRecords(r request) error {
	var before kadm.Offsets
	before.AddOffset(r.Topic, r.Partition, r.Offset, -1)
	replies, err := f.admin.DeleteRecords(ctx, before)
	return errors.Join(err, replies.Error())
}
