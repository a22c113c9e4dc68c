// Reads Claude's stream in a goroutine, and publishes a frame every 100 ms through Centrifuge, which keeps
// each room's history in Redis. One process does both, since that is the cheapest way to deploy it.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/centrifugal/centrifuge"
)

const window = 100 * time.Millisecond

var (
	dataPrefix = []byte("data: ")
	deltaType  = []byte(`"content_block_delta"`)
	history    = centrifuge.WithHistory(10000, 5*time.Minute)
	claude     = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2000, IdleConnTimeout: 30 * time.Second}}
)

type job struct {
	Room    string          `json:"room"`
	Request json.RawMessage `json:"request"`
}

type frame struct {
	Text string `json:"text"`
	Type string `json:"type,omitempty"`
}

type deltaEvent struct {
	Delta struct {
		Text        string `json:"text"`
		Thinking    string `json:"thinking"`
		PartialJSON string `json:"partial_json"`
	} `json:"delta"`
}

// A room sends its first text at once, and then whatever has come in each window.
type room struct {
	node   *centrifuge.Node
	name   string
	lock   sync.Mutex
	text   []byte
	timer  *time.Timer
	timing bool
}

func (r *room) add(text string) {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.text = append(r.text, text...)
	if !r.timing {
		r.flush()
	}
}

func (r *room) tick() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.flush()
}

func (r *room) flush() {
	if r.timing = len(r.text) > 0; r.timing {
		r.timer.Reset(window)
		r.publish("")
	}
}

func (r *room) end() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.timer.Stop()
	r.publish("generation.completed")
}

func (r *room) publish(kind string) {
	data, err := json.Marshal(frame{string(r.text), kind})
	check(err)
	r.text = r.text[:0]
	_, err = r.node.Publish(r.name, data, history)
	check(err)
}

func generate(node *centrifuge.Node, upstream string, asked job) {
	body := append([]byte(`{"stream":true,`), asked.Request[1:]...)
	request, err := http.NewRequest("POST", upstream+"/v1/messages", bytes.NewReader(body))
	check(err)
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"X-Api-Key":         {"simulated"},
		"Anthropic-Version": {"2023-06-01"},
	}
	response, err := claude.Do(request)
	check(err)
	defer response.Body.Close()

	viewers := &room{node: node, name: asked.Room}
	viewers.timer = time.AfterFunc(time.Hour, viewers.tick)
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 1<<24)
	for lines.Scan() {
		line := lines.Bytes()
		if !bytes.HasPrefix(line, dataPrefix) || !bytes.Contains(line, deltaType) {
			continue
		}
		var event deltaEvent
		check(json.Unmarshal(line[len(dataPrefix):], &event))
		viewers.add(event.Delta.Text + event.Delta.Thinking + event.Delta.PartialJSON)
	}
	check(lines.Err())
	viewers.end()
}

func newNode(redisAddress string) *centrifuge.Node {
	node, err := centrifuge.New(centrifuge.DefaultConfig)
	check(err)
	shard, err := centrifuge.NewRedisShard(node, centrifuge.RedisShardConfig{Address: redisAddress})
	check(err)
	broker, err := centrifuge.NewRedisBroker(node, centrifuge.RedisBrokerConfig{
		Shards:         []*centrifuge.RedisShard{shard},
		UseStreams:     true,
		HistoryMetaTTL: time.Hour,
	})
	check(err)
	node.SetBroker(broker)

	// A viewer's token is its room, and the server subscribes it as it connects, which saves a round trip.
	node.OnConnecting(func(_ context.Context, event centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
		return centrifuge.ConnectReply{
			Credentials:   &centrifuge.Credentials{},
			Subscriptions: map[string]centrifuge.SubscribeOptions{event.Token: {Recover: true}},
		}, nil
	})
	node.OnConnect(func(*centrifuge.Client) {})
	check(node.Run())
	return node
}

func main() {
	port, redisAddress, upstream := os.Args[1], os.Args[2], os.Args[3]
	debug.SetGCPercent(400) // the heap is small, so the default would collect many times a second
	node := newNode(redisAddress)

	sockets := centrifuge.WebsocketConfig{ReadBufferSize: 512, UseWriteBufferPool: true}
	http.Handle("/socket", centrifuge.NewWebsocketHandler(node, sockets))
	http.HandleFunc("/", func(response http.ResponseWriter, request *http.Request) {
		body := make([]byte, request.ContentLength)
		_, err := io.ReadFull(request.Body, body)
		check(err)
		var asked job
		check(json.Unmarshal(body, &asked))
		go generate(node, upstream, asked)
		io.WriteString(response, "{}")
	})
	check(http.ListenAndServe("127.0.0.1:"+port, nil))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
