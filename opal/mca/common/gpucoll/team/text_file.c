#include "opal/mca/common/gpucoll/team/text_file.h"

#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 16, MOST_BYTES = 1 << 20 };

static const char byte_order_mark[] = "\xef\xbb\xbf";

gpucoll_status_t gpucoll_text_file_number(const char *word, const char *what, double *number)
{
    char *end = NULL;

    if (word == NULL) {
        return gpucoll_fail_file("%s lacks its number", what);
    }
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);

    *number = strtod_l(word, &end, plain);
    freelocale(plain);
    return *end == '\0' && isfinite(*number)
               ? GPUCOLL_OK
               : gpucoll_fail_file("%s is \"%.30s\", which is not a number like 12 or 0.5", what,
                                   word);
}

gpucoll_status_t gpucoll_text_file_integer(const char *word, const char *what, int low, int high,
                                           int *integer)
{
    double number;

    GPUCOLL_TRY(gpucoll_text_file_number(word, what, &number));
    if (number < low || number > high || number != (int)number) {
        return gpucoll_fail_file("%s is %.30s, but must be a whole number from %d to %d", what,
                                 word, low, high);
    }
    *integer = (int)number;
    return GPUCOLL_OK;
}

static gpucoll_status_t split(char *line, char **words)
{
    char *rest = NULL;
    int count = 0;

    line[strcspn(line, "#")] = '\0';
    for (char *letter = line; *letter != '\0'; letter++) {
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
    }
    while ((words[count] = strtok_r(count == 0 ? line : NULL, " \t=", &rest)) != NULL) {
        if (++count == MOST_WORDS) {
            return gpucoll_fail_file("it has too many words");
        }
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t check_heading(char *const *words, const char *format, int version)
{
    int found;

    if (words[0] == NULL || strcmp(words[0], format) != 0) {
        return gpucoll_fail_file("the file must begin with \"%s %d\"", format, version);
    }
    GPUCOLL_TRY(gpucoll_text_file_integer(words[1], "the version", 1, 1000, &found));
    return found <= version ? GPUCOLL_OK
                            : gpucoll_fail_file("version %d needs a newer gpucoll", found);
}

/* On failure, `number` is that of the line. */
static gpucoll_status_t read_lines(char *text, int *number, const char *format, int version,
                                   gpucoll_line_reader_t *read_line, void *state)
{
    char *words[MOST_WORDS] = {NULL};
    bool begun = false;

    text +=
        strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0 ? strlen(byte_order_mark) : 0;
    for (char *line; *text != '\0';) {
        line = text;
        text += strcspn(text, "\r\n");
        const size_t ending = strncmp(text, "\r\n", 2) == 0 ? 2 : *text != '\0';

        *text = '\0';
        text += ending;
        ++*number;
        GPUCOLL_TRY(split(line, words));
        if (words[0] != NULL) {
            GPUCOLL_TRY(begun ? read_line(state, words) : check_heading(words, format, version));
            begun = true;
        }
    }
    return begun ? GPUCOLL_OK : check_heading(words, format, version);
}

static gpucoll_status_t load(const char *path, char *text)
{
    FILE *file = fopen(path, "re");

    if (file == NULL) {
        return gpucoll_fail_file("cannot open %s: %m", path);
    }
    const size_t bytes = fread(text, 1, MOST_BYTES + 1, file);
    const gpucoll_status_t status =
        ferror(file) ? gpucoll_fail_file("cannot read %s: %m", path) : GPUCOLL_OK;

    fclose(file);
    GPUCOLL_TRY(status);
    if (bytes > MOST_BYTES) {
        return gpucoll_fail_file("%s is larger than 1 MiB", path);
    }
    return strlen(text) == bytes ? GPUCOLL_OK : gpucoll_fail_file("%s is not UTF-8 text", path);
}

gpucoll_status_t gpucoll_text_file_read(const char *path, const char *format, int version,
                                        gpucoll_line_reader_t *read_line, void *state)
{
    char cause[GPUCOLL_MESSAGE_BYTES];
    char *text = calloc(MOST_BYTES + 2, 1);
    gpucoll_status_t status = text != NULL ? load(path, text) : gpucoll_fail_no_memory();
    int number = 0;

    if (status == GPUCOLL_OK &&
        read_lines(text, &number, format, version, read_line, state) != GPUCOLL_OK) {
        /* Of a long path, the end says most. */
        const char *name = path + (strlen(path) > 100 ? strlen(path) - 100 : 0);

        snprintf(cause, sizeof cause, "%s", gpucoll_explanation());
        status = gpucoll_fail_file("%s, line %d: %s", name, number > 0 ? number : 1, cause);
    }
    free(text);
    return status;
}
