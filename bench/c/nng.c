// nng, always as PAIR0: its pub/sub drops what a subscriber can't take at once.
#include <nng/nng.h>
#include <nng/protocol/pair0/pair.h>

#include "peer.h"

static void must(int result) {
	if (result != 0) fail(nng_strerror(result));
}

static void receive(nng_socket socket, uint64_t number) {
	nng_msg *message;
	must(nng_recvmsg(socket, &message, 0));
	check(nng_msg_body(message), nng_msg_len(message), number);
	nng_msg_free(message);
}

int main(int argc, char **argv) {
	parse(argc, argv);
	char *payload = new_body();
	nng_socket socket;
	must(nng_pair0_open(&socket));
	must(nng_socket_set_int(socket, NNG_OPT_SENDBUF, queue));
	must(nng_socket_set_int(socket, NNG_OPT_RECVBUF, queue));
	must(nng_socket_set_size(socket, NNG_OPT_RECVMAXSZ, 0));
	must(nng_socket_set_ms(socket, NNG_OPT_RECONNMINT, 10));
	if (sending) {
		must(nng_listen(socket, url, NULL, 0));
		for (uint64_t i = 0; i < count; i++) {
			if (rtt) receive(socket, i);
			must(nng_send(socket, payload, compose(payload, i), 0));
		}
		linger();
		return 0;
	}
	must(nng_dial(socket, url, NULL, NNG_FLAG_NONBLOCK));
	puts("ready");
	double start = 0, *seconds = calloc(rtt ? count : 1, sizeof *seconds);
	for (uint64_t i = 0; i < count; i++) {
		if (rtt) {
			stamp(payload, i);
			start = now();
			must(nng_send(socket, payload, size, 0));
		}
		receive(socket, i);
		if (rtt) seconds[i] = now() - start;
		else if (i == 0) start = now();
	}
	if (rtt) report_times(seconds);
	else report_rate(start);
	return 0;
}
