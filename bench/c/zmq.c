// libzmq, lossless: XPUB with NODROP to SUB, PAIR, PUSH to PULL, or REQ to REP.
// Several callers are one DEALER with so many calls under way, and their server is a DEALER too.
#include <zmq.h>

#include "peer.h"

// Draft options, which a build without the draft API refuses.
#define IN_BATCH_SIZE 101
#define OUT_BATCH_SIZE 102

static void must(int result) {
	if (result < 0) fail(zmq_strerror(zmq_errno()));
}

static int set(void *socket, int option, int value) { return zmq_setsockopt(socket, option, &value, sizeof value); }

static void *open_socket(void *context, int type) {
	void *socket = zmq_socket(context, type);
	if (!socket) must(-1);
	must(set(socket, ZMQ_SNDHWM, queue));
	must(set(socket, ZMQ_RCVHWM, queue));
	must(set(socket, ZMQ_RECONNECT_IVL, 10));
	must(set(socket, ZMQ_BACKLOG, 8192));
	if (batch) {
		set(socket, IN_BATCH_SIZE, batch);
		set(socket, OUT_BATCH_SIZE, batch);
	}
	return socket;
}

static int type(int xpub_or_sub, int push_or_pull, int rep_or_req) {
	return pubsub ? xpub_or_sub : jobs ? push_or_pull : callers > 1 ? ZMQ_DEALER : callers ? rep_or_req : ZMQ_PAIR;
}

static void send_all(void *context, char *payload) {
	void *socket = open_socket(context, type(ZMQ_XPUB, ZMQ_PUSH, ZMQ_REP));
	if (pubsub) {
		must(set(socket, ZMQ_XPUB_NODROP, 1));
		must(set(socket, ZMQ_XPUB_VERBOSE, 1));
	}
	must(zmq_bind(socket, url));
	for (int i = 0; pubsub && i < (selective ? TOPICS : subscribers); i++) must(zmq_recv(socket, payload, 1, 0));
	for (uint64_t i = 0; i < count * (selective ? subscribers : 1); i++) {
		if (rtt || callers) must(zmq_recv(socket, payload, size, 0));
		must(zmq_send(socket, payload, compose(payload, i), 0));
	}
	linger();
}

static void time_round_trips(void *socket, char *payload) {
	double *seconds = calloc(count, sizeof *seconds);
	for (uint64_t i = 0, sent = 0; i < count; i++) {
		// The first goes alone, since it waits for the server to start.
		for (; sent < count && sent < i + (i && callers ? callers : 1); sent++) {
			stamp(payload, sent);
			seconds[sent] = now();
			must(zmq_send(socket, payload, size, 0));
		}
		check(payload, zmq_recv(socket, payload, size, 0), i);
		seconds[i] = now() - seconds[i];
	}
	seconds[0] = seconds[count - 1];
	report_times(seconds);
}

// One thread drains the sockets in turn, which beats a thread each on few cores.
static void receive_all(zmq_pollitem_t *items) {
	uint64_t *next = calloc(subscribers, sizeof *next), left = count * subscribers;
	double start = 0;
	zmq_msg_t message;
	zmq_msg_init(&message);
	while (left > 0) {
		if (subscribers > 1) must(zmq_poll(items, subscribers, -1));
		for (int s = 0; s < subscribers; s++) {
			while (next[s] < count && zmq_msg_recv(&message, items[s].socket, subscribers > 1 ? ZMQ_DONTWAIT : 0) >= 0) {
				if (start == 0) start = now();
				check(zmq_msg_data(&message), zmq_msg_size(&message), selective ? next[s] * subscribers + s : next[s]);
				next[s]++;
				left--;
			}
		}
	}
	report_rate(start);
}

int main(int argc, char **argv) {
	parse(argc, argv);
	char *payload = new_body();
	void *context = zmq_ctx_new();
	must(zmq_ctx_set(context, ZMQ_MAX_SOCKETS, subscribers + 16));
	if (sending) {
		send_all(context, payload);
		return 0;
	}
	zmq_pollitem_t *items = calloc(subscribers, sizeof *items);
	for (int s = 0; s < subscribers; s++) {
		items[s] = (zmq_pollitem_t){.socket = open_socket(context, type(ZMQ_SUB, ZMQ_PULL, ZMQ_REQ)), .events = ZMQ_POLLIN};
		for (int t = s; selective && t < TOPICS; t += subscribers) {
			compose(payload, t);
			must(zmq_setsockopt(items[s].socket, ZMQ_SUBSCRIBE, payload, topics[t].length + 1));
		}
		if (pubsub && !selective) must(zmq_setsockopt(items[s].socket, ZMQ_SUBSCRIBE, "md.", feed ? 3 : 0));
		must(zmq_connect(items[s].socket, url));
	}
	puts("ready");
	if (rtt || callers) time_round_trips(items[0].socket, payload);
	else receive_all(items);
	return 0;
}
