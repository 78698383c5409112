// What the C peers share. Each is called as
//   PEER send|receive pubsub|selective|pair|rtt|jobs|calls URL COUNT SIZE SUBSCRIBERS QUEUE BATCH CALLERS [PLAN]
// and speaks to the benchmark as its Go children do. A plan has a cycle of
// messages. Without one, each has SIZE bytes and no topic. Selective subscribers
// share the topics out, and each gets COUNT messages.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CYCLE (1 << 14)
#define TOPICS 2048

static int sending, pubsub, selective, rtt, jobs, callers, feed, subscribers, queue, batch;
static const char *url;
static uint64_t count;
static size_t size;

static uint32_t sizes[CYCLE];
static struct topic { char text[31]; uint8_t length; } topics[TOPICS];

static void fail(const char *what) {
	fprintf(stderr, "%s\n", what);
	exit(1);
}

static void parse(int argc, char **argv) {
	if (argc < 10) fail("want 9 or 10 arguments");
	sending = !strcmp(argv[1], "send");
	selective = !strcmp(argv[2], "selective");
	pubsub = selective || !strcmp(argv[2], "pubsub");
	rtt = !strcmp(argv[2], "rtt");
	jobs = !strcmp(argv[2], "jobs");
	url = argv[3];
	count = strtoull(argv[4], NULL, 10);
	size = strtoull(argv[5], NULL, 10);
	subscribers = atoi(argv[6]);
	queue = atoi(argv[7]);
	batch = atoi(argv[8]);
	callers = atoi(argv[9]);
	FILE *plan = (feed = argc > 10) ? fopen(argv[10], "r") : NULL;
	for (int i = 0; i < CYCLE; i++) {
		struct topic *topic = &topics[i % TOPICS];
		sizes[i] = size;
		if (feed && (!plan || fscanf(plan, "%u %30s", &sizes[i], topic->text) != 2)) fail("the plan can't be read");
		topic->length = strlen(topic->text);
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static char *new_body(void) { return memset(malloc(2 * size + 64), 'x', 2 * size + 64); }

// stamp numbers a payload, and returns its size.
static size_t stamp(char *payload, uint64_t number) {
	if (size >= 8) memcpy(payload, &number, 8);
	return sizes[number % CYCLE];
}

// compose puts topic and payload into one frame, which is faster than two.
static size_t compose(char *body, uint64_t number) {
	if (!feed) return stamp(body, number);
	struct topic *topic = &topics[number % TOPICS];
	memcpy(body, topic, sizeof *topic);
	body[topic->length] = '|';
	return topic->length + 1 + stamp(body + topic->length + 1, number);
}

static void check_payload(const void *payload, size_t length, uint64_t number) {
	if (length != sizes[number % CYCLE] || (size >= 8 && memcmp(payload, &number, 8))) fail("a message is missing or damaged");
}

static void check(const char *body, size_t length, uint64_t number) {
	const char *separator = feed ? memchr(body, '|', length) : NULL;
	size_t head = separator ? separator + 1 - body : 0;
	check_payload(body + head, length - head, number);
}

static void report_rate(double start) { printf("{\"rate\":%f}\n", (count * subscribers - 1) / (now() - start)); }

static int ascending(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void report_times(double *seconds) {
	double sum = 0;
	for (uint64_t i = 0; i < count; i++) sum += seconds[i];
	qsort(seconds, count, sizeof *seconds, ascending);
	printf("{\"p50\":%f,\"p99\":%f,\"rate\":%f}\n", seconds[count / 2] * 1e6, seconds[count * 99 / 100] * 1e6, count * (callers ? callers : 1) / sum);
}

// A sender stays until the receiver is done and the benchmark closes stdin.
static void linger(void) {
	while (getchar() != EOF) {}
	puts("{}");
}
