// Zenoh, lossless: two peers on one TCP link, with scouting and shared memory off.
#include <semaphore.h>
#include <stdarg.h>
#include <unistd.h>
#include <zenoh.h>

#include "peer.h"

static void must(z_result_t result) {
	if (result != Z_OK) fail("a Zenoh call failed");
}

static void set(z_owned_config_t *config, const char *key, const char *format, ...) {
	char value[256];
	va_list args;
	va_start(args, format);
	vsnprintf(value, sizeof value, format, args);
	va_end(args);
	must(zc_config_insert_json5(z_loan_mut(*config), key, value));
}

static void send_all(const z_loaned_session_t *session) {
	static z_owned_publisher_t publishers[TOPICS];
	int keys = feed ? TOPICS : 1;
	for (int i = 0; i < keys; i++) {
		for (char *dot; (dot = strchr(topics[i].text, '.'));) *dot = '/';
		z_view_keyexpr_t key;
		must(z_view_keyexpr_from_str(&key, feed ? topics[i].text : "t"));
		z_publisher_options_t options;
		z_publisher_options_default(&options);
		options.congestion_control = Z_CONGESTION_CONTROL_BLOCK;
		must(z_declare_publisher(session, &publishers[i], z_loan(key), &options));
	}
	for (z_matching_status_t status = {0}; !status.matching; usleep(1000)) {
		must(z_publisher_get_matching_status(z_loan(publishers[keys - 1]), &status));
	}
	char *payload = new_body();
	for (uint64_t i = 0; i < count; i++) {
		z_owned_bytes_t bytes;
		must(z_bytes_copy_from_buf(&bytes, (uint8_t *)payload, stamp(payload, i)));
		must(z_publisher_put(z_loan(publishers[i & (keys - 1)]), z_move(bytes), NULL));
	}
	linger();
}

static sem_t done;

static void receive(z_loaned_sample_t *sample, void *unused) {
	static uint64_t next;
	static double start;
	if (next == 0) start = now();
	uint8_t number[8];
	z_bytes_reader_t reader = z_bytes_get_reader(z_sample_payload(sample));
	z_bytes_reader_read(&reader, number, sizeof number);
	check_payload(number, z_bytes_len(z_sample_payload(sample)), next);
	if (++next == count) {
		report_rate(start);
		sem_post(&done);
	}
}

int main(int argc, char **argv) {
	parse(argc, argv);
	const char *address = url + strlen("tcp://");
	z_owned_config_t config;
	must(z_config_default(&config));
	set(&config, "scouting/multicast/enabled", "false");
	set(&config, "scouting/gossip/enabled", "false");
	set(&config, "scouting/delay", "0");
	set(&config, "transport/shared_memory/enabled", "false");
	set(&config, "transport/link/tx/queue/size/data", "%d", queue);
	set(&config, "listen/endpoints", "[]");
	set(&config, sending ? "listen/endpoints" : "connect/endpoints", "['tcp/%s']", address);
	set(&config, "connect/retry", "{period_init_ms: 10, period_max_ms: 10}");
	z_owned_session_t session;
	must(z_open(&session, z_move(config), NULL));
	if (sending) {
		send_all(z_loan(session));
	} else {
		z_view_keyexpr_t key;
		z_owned_closure_sample_t callback;
		sem_init(&done, 0, 0);
		must(z_view_keyexpr_from_str(&key, feed ? "md/**" : "t"));
		z_closure(&callback, receive, NULL, NULL);
		must(z_declare_background_subscriber(z_loan(session), z_loan(key), z_move(callback), NULL));
		puts("ready");
		sem_wait(&done);
	}
	_exit(0); // Zenoh's threads are still running
}
