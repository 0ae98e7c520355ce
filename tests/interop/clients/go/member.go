package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Members of a group, which run until their input ends. See ../../suites/test_groups.py.
var members = map[string]func(running context.Context, seeds []string, name string) error{
	"franz-go": franzMember,
	"sarama":   saramaMember,
}

func serveAsMember(library, addresses, name string) error {
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
			log.Print(err)
		}
	}()
	return members[library](running, strings.Split(addresses, ","), name)
}

func franzMember(running context.Context, seeds []string, name string) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(seeds...), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(100*time.Millisecond),
		kgo.MetadataMinAge(100*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for running.Err() == nil {
		client.PollFetches(running).EachRecord(func(record *kgo.Record) {
			fmt.Println(record.Partition, record.Offset)
			client.MarkCommitRecords(record)
		})
	}
	return nil
}

func saramaMember(running context.Context, seeds []string, name string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Group.Session.Timeout = 6 * time.Second
	config.Consumer.Group.Heartbeat.Interval = 500 * time.Millisecond
	group, err := sarama.NewConsumerGroup(seeds, name, config)
	if err != nil {
		return err
	}
	for running.Err() == nil {
		if err := group.Consume(running, []string{name}, printer{}); err != nil {
			log.Print(err)
			time.Sleep(100 * time.Millisecond)
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}
