/* Statuses and error messages. Every function here is safe to call from any thread. */
#ifndef BELAY_STATUS_H
#define BELAY_STATUS_H

#define BELAY_VERSION "0.1.0"

#if !defined(_WIN32)
#define BELAY_API __attribute__((visibility("default")))
#define BELAY_PRINTF(format, first) __attribute__((__format__(__printf__, format, first)))
#else
#define BELAY_API
#if defined(__GNUC__) && !defined(__clang__)
#define BELAY_PRINTF(format, first) __attribute__((__format__(__gnu_printf__, format, first)))
#else
#define BELAY_PRINTF(format, first)
#endif
#endif

#ifdef __GNUC__
#define BELAY_COLD __attribute__((__cold__))
#else
#define BELAY_COLD
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* X(name, value, meaning). Values never change, and new ones are only appended. */
#define BELAY_STATUSES(X)                                                 \
  X(BELAY_OK, 0, "success")                                               \
  X(BELAY_CLOSED, 1, "the object is closed")                              \
  X(BELAY_CYCLE, 2, "something would depend on itself")                   \
  X(BELAY_INVALID_ARGUMENT, 3, "an argument is invalid")                  \
  X(BELAY_OUT_OF_MEMORY, 4, "out of memory")                              \
  X(BELAY_NOT_FOUND, 5, "not found")                                      \
  X(BELAY_TIMEOUT, 6, "the time ran out")                                 \
  X(BELAY_BUSY, 7, "the object is in use")                                \
  X(BELAY_FORKED, 8, "the object belongs to the process before the fork") \
  X(BELAY_UNSUPPORTED, 9, "not supported")                                \
  X(BELAY_IO_ERROR, 10, "reading or writing failed")                      \
  X(BELAY_NO_DEVICE, 11, "there is no usable device")                     \
  X(BELAY_DEVICE_LOST, 12, "the device was lost")                         \
  X(BELAY_DRIVER_ERROR, 13, "the driver reported an error")               \
  X(BELAY_COMPILE_ERROR, 14, "the program is invalid")                    \
  X(BELAY_FAILED, 15, "the operation failed")

typedef enum belay_status {
#define BELAY_STATUS_VALUE(name, value, meaning) name = value,
  BELAY_STATUSES(BELAY_STATUS_VALUE)
#undef BELAY_STATUS_VALUE
} belay_status;

/* The status as it is spelled in C, such as "BELAY_CLOSED". Never NULL. */
BELAY_API const char *belay_status_name(belay_status status);

/* The message of this thread's last failure. Never NULL; it lasts until the thread's next one. */
BELAY_API const char *belay_last_error(void);

/* Sets this thread's message and returns `status`: the way for a callback to fail. An argument
 * may be belay_last_error() itself. A message is cut at 2,047 bytes. */
BELAY_API BELAY_COLD belay_status belay_fail(belay_status status, const char *format, ...)
    BELAY_PRINTF(2, 3);

/* The version of the library that is running, which may be newer than BELAY_VERSION. */
BELAY_API const char *belay_version(void);

#ifdef __cplusplus
}
#endif
#endif
