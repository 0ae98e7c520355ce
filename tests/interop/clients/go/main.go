// The adapters for franz-go and sarama. See ../../suites/adapters.py.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
)

type record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Timestamp int64       `json:"timestamp"`
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers"`
}

type request struct {
	Op, Topic, Codec  string
	Partition, Count  int32
	Offset, Timestamp int64
	Acks              int16
	Idempotent        bool
	Settings          map[string]*string
	Records           []record
}

// A library is one client. Its send reports each record's outcome to the callback.
type library interface {
	open(request) error
	send(topic string, r record, done func(offset int64, err error))
	close() error
	consume(request) ([]record, error)
	offsetAt(request) (int64, error)
	brokers() ([]int32, error)
	topics() (map[string]int, error)
	createTopic(request) error
	growTopic(request) error
	deleteTopic(request) error
	settings(request) (map[string]string, error)
	setSettings(request) error
	deleteRecords(request) error
}

type adapter struct {
	library
	pending  sync.WaitGroup
	outcomes []*outcome
}

type outcome struct {
	offset int64
	err    error
}

func main() {
	if len(os.Args) == 4 && members[os.Args[1]] != nil {
		if err := serveAsMember(os.Args[1], os.Args[2], os.Args[3]); err != nil {
			log.Fatal(err)
		}
		return
	}
	connect := map[string]func(string) (library, error){"franz-go": connectFranz, "sarama": connectSarama}
	if len(os.Args) != 3 || connect[os.Args[1]] == nil {
		log.Fatal("usage: go-adapter franz-go|sarama ADDRESS [GROUP]")
	}
	client, err := connect[os.Args[1]](os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	a := adapter{library: client}
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if err := input.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := a.serve(r)
		reply := map[string]any{"result": result}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if err := output.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func (a *adapter) serve(r request) (any, error) {
	switch r.Op {
	case "open":
		return nil, a.open(r)
	case "send":
		a.sendAll(r)
		return nil, nil
	case "flush":
		return a.flush()
	case "close":
		return nil, a.close()
	case "consume":
		return a.consume(r)
	case "offset_at":
		return a.offsetAt(r)
	case "brokers":
		return a.brokers()
	case "topics":
		return a.topics()
	case "create_topic":
		return nil, a.createTopic(r)
	case "grow_topic":
		return nil, a.growTopic(r)
	case "delete_topic":
		return nil, a.deleteTopic(r)
	case "settings":
		return a.settings(r)
	case "set_settings":
		return nil, a.setSettings(r)
	case "delete_records":
		return nil, a.deleteRecords(r)
	}
	return nil, fmt.Errorf("unknown op %q", r.Op)
}

func (a *adapter) sendAll(r request) {
	for _, one := range r.Records {
		slot := new(outcome)
		a.outcomes = append(a.outcomes, slot)
		a.pending.Add(1)
		a.send(r.Topic, one, func(offset int64, err error) {
			*slot = outcome{offset, err}
			a.pending.Done()
		})
	}
}

func (a *adapter) flush() ([]int64, error) {
	a.pending.Wait()
	outcomes := a.outcomes
	a.outcomes = nil
	var offsets []int64
	for _, one := range outcomes {
		if one.err != nil {
			return nil, one.err
		}
		offsets = append(offsets, one.offset)
	}
	return offsets, nil
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}
