/* Notes on objects, and how messages name an object. */
#include <string.h>

#include "objects/registry.h"
#include "objects/system.h"

bly_note *bly_note_create(bly_note_tag tag, const void *data, size_t size) {
  bly_note *note = bly_alloc(1, sizeof *note + size + 1);
  if (!note) return NULL;
  note->tag = tag;
  note->size = size;
  if (data) memcpy(note->data, data, size);
  return note;
}

void bly_note_attach(bly_object *object, bly_note *note) {
  note->next = object->notes;
  object->notes = note;
}

void *bly_alloc_with(void *handle, size_t size, size_t alignment) {
  bly_note *note = bly_note_create(BLY_NOTE_MEMORY, NULL, size + alignment);
  if (!note) return NULL;
  bly_lock_registry();
  bly_note_attach(bly_header(handle), note);
  bly_unlock_registry();
  return bly_align(note->data, alignment);
}

bly_note *bly_note_find(bly_note *notes, bly_note_tag tag) {
  while (notes && notes->tag != tag) notes = notes->next;
  return notes;
}

void bly_append_name(bly_text *text, const bly_kind *kind, bly_note *notes) {
  bly_text_escape(text, BLY_SYNTAX_LINE, kind->name, strlen(kind->name));
  const bly_note *label = bly_note_find(notes, BLY_NOTE_LABEL);
  if (!label) return;
  bly_text_printf(text, " \"");
  bly_text_escape(text, BLY_SYNTAX_LINE, label->data, label->size);
  bly_text_printf(text, "\"");
}

void bly_append_origin(bly_text *text, bly_note *notes) {
  const bly_note *site = bly_note_find(notes, BLY_NOTE_SITE);
  if (site) {
    bly_text_printf(text, "; made at ");
    bly_text_escape(text, BLY_SYNTAX_LINE, site->data, site->size);
  }
  const bly_note *backtrace = bly_note_find(notes, BLY_NOTE_BACKTRACE);
  for (size_t offset = 0; backtrace && offset < backtrace->size; offset += sizeof(void *)) {
    void *frame;
    memcpy(&frame, backtrace->data + offset, sizeof frame);
    bly_text_printf(text, "\n    from ");
    bly_append_address(text, frame);
  }
}
