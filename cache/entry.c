#include "cache/entry.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

#include "cache/store/store.h"
#include "objects/gate.h"

/* Far above any real program, and low enough that sums of costs do not overflow. */
#define MAX_ENTRY_BYTES (UINT64_C(1) << 44)

/* ---- Results ---- */

static belay_status check_part(belay_cache_part part) {
  if ((unsigned)part < BLY_CACHE_PARTS) return BELAY_OK;
  return BLY_FAIL(BELAY_INVALID_ARGUMENT, "%d is not a part of a cache entry", (int)part);
}

static belay_status add_program(belay_cache_result *result, bly_program program) {
  BLY_TRY(check_part(program.part));
  if (program.cost > MAX_ENTRY_BYTES - result->bytes)
    return BLY_FAIL(BELAY_INVALID_ARGUMENT, "a cache entry cannot cost more than 16 TiB");
  BLY_TRY(bly_check_open(program.value, NULL));
  BLY_TRY(bly_reserve(&result->programs, &result->capacity, result->count + 1, sizeof program));
  belay_retain(program.value);
  result->programs[result->count++] = program;
  result->part_counts[program.part]++;
  result->bytes += program.cost;
  return BELAY_OK;
}

/* A callback that ignores a failure must not get an entry with something missing. */
static belay_status remember(belay_cache_result *result, belay_status status) {
  if (!result->status) result->status = status;
  return status;
}

belay_status belay_cache_result_add_to(belay_cache_result *result, belay_cache_part part,
                                       void *value, size_t cost) {
  if (!result) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the compile's result is NULL");
  return remember(result, add_program(result, (bly_program){value, part, cost}));
}

belay_status belay_cache_result_add(belay_cache_result *result, void *value, size_t cost) {
  return belay_cache_result_add_to(result, BELAY_CACHE_MAIN, value, cost);
}

belay_status belay_cache_result_set_metadata(belay_cache_result *result, const void *data,
                                             size_t size) {
  if (!result) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the compile's result is NULL");
  if (!data && size)
    return remember(result, BLY_FAIL(BELAY_INVALID_ARGUMENT, "the metadata is NULL"));
  result->metadata.size = 0;
  if (!size) return BELAY_OK;
  bly_text_append(&result->metadata, data, size);
  return remember(result, bly_text_status(&result->metadata));
}

belay_status bly_result_check(const belay_cache_result *result) {
  if (result->status) return result->status;
  size_t count = result->part_counts[BELAY_CACHE_MAIN];
  if (!count) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "the compile added no value to its result");
  for (size_t part = 0; part < BLY_CACHE_PARTS; part++)
    if (result->part_counts[part] && result->part_counts[part] != count)
      return BLY_FAIL(BELAY_INVALID_ARGUMENT, "an entry has %zu programs but its sub-entry has %zu",
                      count, result->part_counts[part]);
  return BELAY_OK;
}

void bly_result_clear(belay_cache_result *result) {
  for (size_t i = 0; i < result->count; i++) belay_release(result->programs[i].value);
  bly_free(result->programs);
  bly_text_free(&result->metadata);
  *result = (belay_cache_result){0};
}

/* ---- Program keys ---- */

static void format_program_key(bly_program_key key, uint64_t id, size_t index) {
  snprintf(key, sizeof(bly_program_key), "%016" PRIx64 ":%" PRIx32, id, (uint32_t)index);
}

bool bly_parse_program_key(const char *key, uint64_t *id, size_t *index) {
  char *colon;
  *id = strtoull(key, &colon, 16);
  if (*colon != ':') return false;
  *index = strtoul(colon + 1, NULL, 16);
  bly_program_key spelled;
  format_program_key(spelled, *id, *index);
  return !strcmp(spelled, key);
}

/* ---- Entries ---- */

/* What an entry is made from. */
typedef struct blueprint {
  belay_cache_entry *whole; /* for a reference to one of its sub-entries, which needs no more */
  bly_index *index;
  const bly_key *key;
  const belay_cache_result *result;
  uint64_t id;
  const char *label;
} blueprint;

/* Gives the place after them. */
static char *place_programs(bly_body *body, void **values, const belay_cache_result *result) {
  for (size_t part = 0; part < BLY_CACHE_PARTS; part++) {
    body->parts[part] = result->part_counts[part] ? values : NULL;
    for (size_t i = 0; i < result->count; i++)
      if (result->programs[i].part == part) *values++ = result->programs[i].value;
  }
  return (char *)values;
}

static bly_body *make_body(belay_cache_entry *entry, const blueprint *plan) {
  const belay_cache_result *result = plan->result;
  size_t count = result->part_counts[BELAY_CACHE_MAIN];
  bly_bytes metadata = {result->metadata.data, result->metadata.size};
  bly_bytes label = {plan->label, strlen(plan->label) + 1};
  size_t size = sizeof(bly_body) + result->count * sizeof(void *) + alignof(max_align_t) +
                metadata.size + count * sizeof(bly_program_key) + label.size +
                plan->key->prefix.size + plan->key->suffix.size;
  bly_body *body = bly_alloc_with(entry, size, alignof(bly_body));
  if (!body) return NULL;
  *body = (bly_body){.route.entry = entry,
                     .index = plan->index,
                     .count = count,
                     .id = plan->id,
                     .bytes = result->bytes};

  char *cursor = place_programs(body, (void **)(body + 1), result);
  cursor = bly_align(cursor, alignof(max_align_t));
  if (metadata.size) body->metadata = bly_bytes_place(&cursor, metadata);
  body->program_keys = (const bly_program_key *)(const void *)cursor;
  for (size_t i = 0; i < count; i++, cursor += sizeof(bly_program_key))
    format_program_key(cursor, plan->id, i);
  body->label = bly_bytes_place(&cursor, label).data;
  body->route.key = bly_key_place(cursor, plan->key);
  return body;
}

static belay_status open_entry(void *object, void *argument) {
  belay_cache_entry *entry = object;
  const blueprint *plan = argument;
  entry->body = plan->whole ? plan->whole->body : make_body(entry, plan);
  return entry->body ? BELAY_OK : BELAY_OUT_OF_MEMORY;
}

static void close_entry(void *object) {
  belay_cache_entry *entry = object;
  bly_index *index = entry->body->index;
  if (entry != entry->body->route.entry || !bly_index_lock_to_close(index)) return;
  bly_index_remove(index, entry);
  bly_index_unlock(index);
}

const belay_type bly_entry_type = BELAY_TYPE(.name = "entry", .size = sizeof(belay_cache_entry),
                                             .open = open_entry, .close = close_entry);

static void choose_part(belay_cache_entry *entry, belay_cache_part part) {
  entry->programs = entry->body->parts[part];
  entry->value = entry->programs[0];
}

belay_status bly_entry_create(bly_index *index, const bly_key *key,
                              const belay_cache_result *result, uint64_t id, const char *label,
                              belay_cache_entry **out) {
  *out = NULL;
  void **dependencies = bly_alloc(result->count + 1, sizeof *dependencies);
  if (!dependencies) return BELAY_OUT_OF_MEMORY;
  dependencies[0] = index;
  for (size_t i = 0; i < result->count; i++) dependencies[i + 1] = result->programs[i].value;

  blueprint plan = {.index = index, .key = key, .result = result, .id = id, .label = label};
  belay_object_options options =
      BELAY_OBJECT_OPTIONS(.dependencies = dependencies, .dependency_count = result->count + 1,
                           .label = label, .argument = &plan);
  belay_status status = bly_create_lendable(&bly_entry_type, &options, (void **)out);
  bly_free(dependencies);
  if (status) return status;
  choose_part(*out, BELAY_CACHE_MAIN);
  bool is_short = key->prefix.size <= BLY_SHORT_KEY;
  (*out)->short_size = is_short ? (uint8_t)key->prefix.size : UINT8_MAX;
  if (is_short) bly_bytes_place(&(char *){(*out)->short_key}, key->prefix);
  return BELAY_OK;
}

belay_status belay_cache_entry_part(belay_cache_entry *entry, belay_cache_part part,
                                    belay_cache_entry **out) {
  if (!out) return BLY_FAIL(BELAY_INVALID_ARGUMENT, "belay_cache_entry_part: `out` is NULL");
  *out = NULL;
  BLY_TRY(check_part(part));
  BLY_TRY(bly_check_open(entry, &bly_entry_type));
  belay_cache_entry *whole = entry->body->route.entry;
  if (!whole->body->parts[part]) return BELAY_OK;
  if (part == BELAY_CACHE_MAIN) {
    *out = belay_retain(whole);
    return BELAY_OK;
  }
  belay_object_options options =
      BELAY_OBJECT_OPTIONS(.dependencies = (void *[]){whole}, .dependency_count = 1,
                           .argument = &(blueprint){.whole = whole});
  BLY_TRY(belay_create(&bly_entry_type, &options, (void **)out));
  choose_part(*out, part);
  return BELAY_OK;
}

static bool is_entry(const void *handle) { return bly_is_of_type(handle, &bly_entry_type); }

void *belay_cache_entry_value(const belay_cache_entry *entry) {
  return is_entry(entry) ? entry->value : NULL;
}

const void *belay_cache_entry_metadata(const belay_cache_entry *entry, size_t *size) {
  bly_bytes metadata = is_entry(entry) ? entry->body->metadata : (bly_bytes){0};
  if (size) *size = metadata.size;
  return metadata.data;
}

uint64_t belay_cache_entry_id(const belay_cache_entry *entry) {
  return is_entry(entry) ? entry->body->id : 0;
}

size_t belay_cache_entry_count(const belay_cache_entry *entry) {
  return is_entry(entry) ? entry->body->count : 0;
}

belay_status belay_cache_entry_program(const belay_cache_entry *entry, size_t index, void **value,
                                       const char **key) {
  if (value) *value = NULL;
  if (key) *key = NULL;
  BLY_TRY(bly_check_open(entry, &bly_entry_type));
  const bly_body *body = entry->body;
  if (index >= body->count)
    return BLY_FAIL(BELAY_INVALID_ARGUMENT,
                    "cache entry \"%s\" has %zu programs and none at index %zu", body->label,
                    body->count, index);
  if (value) *value = entry->programs[index];
  if (key) *key = body->program_keys[index];
  return BELAY_OK;
}
