/* The file that --csv names. Only rank 0 has one; without one, these do nothing. */
#ifndef BENCH_CSV_H
#define BENCH_CSV_H

/* `path` may be NULL, and must not exist. */
void bench_csv_open(const char *path, const char *header);
void bench_csv_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
void bench_csv_close(void);

#endif
