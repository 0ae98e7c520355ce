// Command latency times records on their way from a franz-go producer to a franz-go consumer.
//
// It prints one line: records per second, then the 50th and 99th percentiles in microseconds.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	broker     = flag.String("broker", "", "host:port of the broker")
	topic      = flag.String("topic", "", "an empty topic")
	partitions = flag.Int("partitions", 1, "how many partitions the topic has")
	size       = flag.Int("size", 100, "bytes in each record, at least 16")
	rate       = flag.Int("rate", 0, "records per second; 0 sends each when the last has arrived")
	duration   = flag.Duration("duration", 3*time.Second, "how long to measure")
)

// Records sent this soon after the start are not measured: the clients are still filling their
// buffers, and Go's heap is still growing.
const leadIn = 500 * time.Millisecond

// A record's value starts with its number and with the time since origin at which it was sent.
var origin = time.Now()

type trial struct {
	producer, consumer *kgo.Client
	sent, received     int
	next               []int // the number of the record due from each partition
	measureFrom        time.Duration
	latencies          []time.Duration
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), *duration+2*time.Minute)
	defer cancel()
	t, err := connect()
	if err != nil {
		return err
	}
	defer t.producer.Close()
	defer t.consumer.Close()

	// One record through each partition gets the connections, metadata and producer id in place.
	for range *partitions {
		t.send(ctx)
	}
	if err := t.receive(ctx, *partitions); err != nil {
		return err
	}

	t.measureFrom = time.Since(origin) + leadIn
	if *rate == 0 {
		err = t.ping(ctx)
	} else {
		err = t.steady(ctx)
	}
	if err != nil {
		return err
	}
	elapsed := time.Since(origin) - t.measureFrom
	count := len(t.latencies)
	if count == 0 {
		return errors.New("no record was sent while measuring; give a longer duration")
	}
	slices.Sort(t.latencies)
	p50, p99 := t.latencies[count/2], t.latencies[count*99/100]
	fmt.Println(float64(count)/elapsed.Seconds(), p50.Microseconds(), p99.Microseconds())
	return nil
}

func connect() (*trial, error) {
	producer, err := kgo.NewClient(
		kgo.SeedBrokers(*broker),
		kgo.DefaultProduceTopic(*topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		// A full buffer would hold the sender back, and so hide a slow broker's queue.
		kgo.MaxBufferedRecords(math.MaxInt32),
	)
	if err != nil {
		return nil, err
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(*broker), kgo.ConsumeTopics(*topic))
	if err != nil {
		return nil, err
	}
	t := &trial{producer: producer, consumer: consumer, measureFrom: math.MaxInt64}
	for partition := range *partitions {
		t.next = append(t.next, partition)
	}
	return t, nil
}

// ping sends each record when the one before it has arrived.
func (t *trial) ping(ctx context.Context) error {
	for time.Since(origin) < t.measureFrom+*duration {
		t.send(ctx)
		if err := t.receive(ctx, t.sent); err != nil {
			return err
		}
	}
	return nil
}

// steady sends by the clock, whatever the broker does.
func (t *trial) steady(ctx context.Context) error {
	count := int((leadIn + *duration).Seconds() * float64(*rate))
	total := t.sent + count
	go func() {
		start := time.Now()
		for i := range count {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(*rate))))
			t.send(ctx)
		}
	}()
	return t.receive(ctx, total)
}

func (t *trial) send(ctx context.Context) {
	value := make([]byte, *size)
	binary.BigEndian.PutUint64(value, uint64(t.sent))
	binary.BigEndian.PutUint64(value[8:], uint64(time.Since(origin)))
	record := &kgo.Record{Partition: int32(t.sent % *partitions), Value: value}
	t.sent++
	t.producer.Produce(ctx, record, func(_ *kgo.Record, err error) {
		// The consumer may have the last record, and close the producer, before its reply is in.
		if err != nil && !errors.Is(err, kgo.ErrClientClosed) {
			log.Fatalf("a record was refused: %v", err)
		}
	})
}

// receive polls until total records have arrived, each once and in its partition's order.
func (t *trial) receive(ctx context.Context, total int) error {
	for t.received < total {
		fetches := t.consumer.PollFetches(ctx)
		now := time.Since(origin)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d records: %w", t.received, total, err)
		}
		for record := range fetches.RecordsAll() {
			number, due := int(binary.BigEndian.Uint64(record.Value)), t.next[record.Partition]
			if number != due {
				return fmt.Errorf("partition %d gave record %d for %d", record.Partition, number, due)
			}
			t.next[record.Partition] += *partitions
			t.received++
			if sent := time.Duration(binary.BigEndian.Uint64(record.Value[8:])); sent >= t.measureFrom {
				t.latencies = append(t.latencies, now-sent)
			}
		}
	}
	return nil
}
