// What the C peers share. Each is called as
//   PEER send|receive pubsub|pair|rtt URL COUNT SIZE SUBSCRIBERS QUEUE BATCH
// and speaks to the benchmark as its Go children do.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int sending, pubsub, rtt, subscribers, queue, batch;
static const char *url;
static uint64_t count;
static size_t size;

static void fail(const char *what) {
	fprintf(stderr, "%s\n", what);
	exit(1);
}

static void parse(int argc, char **argv) {
	if (argc != 9) fail("want 8 arguments");
	sending = !strcmp(argv[1], "send");
	pubsub = !strcmp(argv[2], "pubsub");
	rtt = !strcmp(argv[2], "rtt");
	url = argv[3];
	count = strtoull(argv[4], NULL, 10);
	size = strtoull(argv[5], NULL, 10);
	subscribers = atoi(argv[6]);
	queue = atoi(argv[7]);
	batch = atoi(argv[8]);
	setvbuf(stdout, NULL, _IOLBF, 0);
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static void stamp(char *payload, uint64_t number) {
	if (size >= 8) memcpy(payload, &number, 8);
}

static void check(const void *payload, size_t length, uint64_t number) {
	if (length != size || (size >= 8 && memcmp(payload, &number, 8))) fail("a message is missing or damaged");
}

static void report_rate(double start) { printf("{\"rate\":%f}\n", (count * subscribers - 1) / (now() - start)); }

static int ascending(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void report_times(double *seconds) {
	qsort(seconds, count, sizeof *seconds, ascending);
	printf("{\"p50\":%f,\"p99\":%f}\n", seconds[count / 2] * 1e6, seconds[count * 99 / 100] * 1e6);
}

// A sender stays until the receiver is done and the benchmark closes stdin.
static void linger(void) {
	while (getchar() != EOF) {}
	puts("{}");
}
