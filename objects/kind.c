/* The copies of users' types, and the pins that keep their code mapped. */
#include <string.h>

#include "objects/registry.h"
#include "objects/system.h"

/* A pinned shared library. */
typedef struct bly_module {
  struct bly_module *next;
  void *library;
  size_t open_objects;
  bool emptied_by_force;
} bly_module;

/* Guarded by the registry's lock. */
static bly_kind *kinds[128];
static bly_module *modules;

static bly_kind **bucket_of(const belay_type *identity) {
  return &kinds[(uintptr_t)identity / alignof(max_align_t) % BLY_COUNT(kinds)];
}

static bly_kind *find_kind(bly_recipe recipe) {
  const belay_type *type = recipe.type;
  for (bly_kind *kind = *bucket_of(recipe.identity); kind; kind = kind->next) {
    /* After an unload, another library's type may lie at the same address. */
    if (kind->identity == recipe.identity && kind->code == recipe.code &&
        kind->type.name == type->name && kind->type.close == type->close &&
        kind->type.wake == type->wake && (kind->pinned || strcmp(kind->name, type->name) == 0)) {
      return kind;
    }
  }
  return NULL;
}

static bly_kind *add_kind(bly_recipe recipe) {
  size_t name_size = strlen(recipe.type->name) + 1;
  bly_kind *kind = bly_alloc(1, sizeof *kind + name_size);
  if (!kind) return NULL;
  kind->identity = recipe.identity;
  kind->type = *recipe.type;
  kind->code = recipe.code;
  memcpy(kind->name, recipe.type->name, name_size);
  kind->next = *bucket_of(kind->identity);
  return *bucket_of(kind->identity) = kind;
}

/* Clears `*library` if the module takes over that pin. */
static belay_status add_module(bly_kind *kind, void **library) {
  bly_module *module = modules;
  while (module && module->library != *library) module = module->next;
  if (!module) {
    module = bly_alloc(1, sizeof *module);
    if (!module) return BELAY_OUT_OF_MEMORY;
    *module = (bly_module){.next = modules, .library = *library};
    modules = module;
    *library = NULL;
  }
  kind->modules[kind->module_count++] = module;
  return BELAY_OK;
}

static belay_status record_pins(bly_recipe recipe, void *libraries[BLY_KIND_MODULES]) {
  bly_kind *kind = find_kind(recipe);
  if (!kind && !(kind = add_kind(recipe))) return BELAY_OUT_OF_MEMORY;
  if (kind->pinned) return BELAY_OK;
  kind->module_count = 0;
  for (size_t i = 0; i < BLY_KIND_MODULES; i++) {
    if (libraries[i]) BLY_TRY(add_module(kind, &libraries[i]));
  }
  kind->pinned = true;
  return BELAY_OK;
}

/* Relocks. */
BLY_COLD static belay_status pin_libraries(bly_recipe recipe) {
  const uintptr_t addresses[BLY_KIND_MODULES] = {
      (uintptr_t)recipe.identity, (uintptr_t)recipe.type->close, (uintptr_t)recipe.type->wake,
      (uintptr_t)recipe.code};
  void *libraries[BLY_KIND_MODULES];
  bly_unlock_registry();
  for (size_t i = 0; i < BLY_KIND_MODULES; i++) libraries[i] = bly_library_pin(addresses[i]);
  bly_lock_registry();
  belay_status status = record_pins(recipe, libraries);
  bly_unlock_registry();
  for (size_t i = 0; i < BLY_KIND_MODULES; i++) bly_library_close(libraries[i]);
  bly_lock_registry();
  return status;
}

belay_status bly_kind_pin(bly_recipe recipe, bly_kind **out) {
  while (!(*out = find_kind(recipe)) || !(*out)->pinned) BLY_TRY(pin_libraries(recipe));
  return BELAY_OK;
}

void bly_kind_count_opened(bly_kind *kind) {
  for (unsigned i = 0; i < kind->module_count; i++) {
    kind->modules[i]->open_objects++;
    kind->modules[i]->emptied_by_force = false;
  }
}

/* A mere release never lets a library go: the code that called it may be that library's. */
void bly_kind_count_closed(bly_kind *kind) {
  for (unsigned i = 0; i < kind->module_count; i++) {
    bly_module *module = kind->modules[i];
    module->emptied_by_force =
        --module->open_objects == 0 && bly_self.closer && bly_self.closer->asked_for;
  }
}

static void forget_module(const bly_module *module) {
  for (size_t bucket = 0; bucket < BLY_COUNT(kinds); bucket++) {
    for (bly_kind *kind = kinds[bucket]; kind; kind = kind->next) {
      for (unsigned i = 0; kind->pinned && i < kind->module_count; i++) {
        kind->pinned = kind->modules[i] != module;
      }
    }
  }
}

void bly_unpin_idle_modules(bool all) {
  for (bly_module **link = &modules; *link;) {
    bly_module *module = *link;
    if (module->open_objects || !(all || module->emptied_by_force)) {
      link = &module->next;
      continue;
    }
    *link = module->next;
    forget_module(module);
    bly_unlock_registry();
    bly_library_close(module->library);
    bly_free(module);
    bly_lock_registry();
    link = &modules;
  }
}
