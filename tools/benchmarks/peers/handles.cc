// Usage: handles WORK CONTESTANT THREADS [KEYS]
// A worker for the rows on objects and caches. Every thread does the whole count.
#include <belay/cache.h>
#include <glib-object.h>
#include <pthread.h>
#include <rocksdb/advanced_cache.h>
#include <rocksdb/cache.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "tools/benchmarks/rounds.h"

namespace {

struct Setting {
  int threads;
  uint64_t keys;
  bool one_at_a_time = false;
};

// Two threads on one core would not contend.
void take_own_core(int thread) {
  cpu_set_t allowed, own;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  CPU_ZERO(&own);
  for (int core = 0, seen = 0; core < CPU_SETSIZE; core++) {
    if (CPU_ISSET(core, &allowed) && seen++ == thread % CPU_COUNT(&allowed)) CPU_SET(core, &own);
  }
  REQUIRE(pthread_setaffinity_np(pthread_self(), sizeof own, &own) == 0);
}

// A step takes a random number, and says whether its result was right. It never runs on the main
// thread, because libstdc++ drops its atomics in a process that has no other.
template <typename MakeStep>
void serve_each(const Setting &setting, MakeStep step_for_thread) {
  auto run_together = [&](int first, int crowd, long count) {
    std::atomic<int> ready = 0;
    std::vector<std::thread> threads;
    double start = seconds();
    for (int i = first; i < first + crowd; i++) {
      threads.emplace_back([&, i, step = step_for_thread(i)] {
        take_own_core(i);
        for (ready++; ready < crowd;) std::this_thread::yield();
        uint64_t random = i;
        for (long done = 0; done < count; done++) {
          random = random * 6364136223846793005u + 1;
          REQUIRE(step(static_cast<uint32_t>(random >> 32)));
        }
      });
    }
    for (std::thread &thread : threads) thread.join();
    return seconds() - start;
  };
  auto round = [&](long count) {
    int crowd = setting.one_at_a_time ? 1 : setting.threads;
    double slowest = 0, sum = 0;
    for (int first = 0; first < setting.threads; first += crowd) {
      double took = run_together(first, crowd, count);
      slowest = std::max(slowest, took);
      sum += took;
    }
    return counts_processor_time() ? sum / setting.threads : slowest;
  };
  std::puts("{}");
  serve_rounds(
      [](void *self, long count) { return (*static_cast<decltype(round) *>(self))(count); },
      &round);
}

template <typename Step>
void serve(const Setting &setting, Step step) {
  serve_each(setting, [&](int) { return step; });
}

// ---- Objects ----

constexpr int kPayload = 42;
thread_local long closes;

struct Thing {
  int payload;
};

int use(const void *thing) { return static_cast<const volatile Thing *>(thing)->payload; }

const belay_type thing_type = BELAY_TYPE(
        .name = "thing", .size = sizeof(Thing), .close = [](void *) { closes++; });

void *create_thing(void *dependency) {
  belay_object_options options =
      BELAY_OBJECT_OPTIONS(.dependencies = &dependency, .dependency_count = dependency ? 1u : 0u);
  void *thing;
  REQUIRE(belay_create(&thing_type, &options, &thing) == BELAY_OK);
  static_cast<Thing *>(thing)->payload = kPayload;
  return thing;
}

void retain_belay(const Setting &setting) {
  serve(setting, [thing = create_thing(nullptr)](uint32_t) {
    void *copy = belay_retain(thing);
    int payload = use(copy);
    belay_release(copy);
    return payload == kPayload;
  });
}

void retain_shared_ptr(const Setting &setting) {
  serve(setting, [thing = std::make_shared<Thing>(Thing{kPayload})](uint32_t) {
    return use(std::shared_ptr<Thing>(thing).get()) == kPayload;
  });
}

void retain_atomics(const Setting &setting) {
  struct {
    std::atomic<int> count = 1;
    Thing thing = {kPayload};
  } counted;
  serve(setting, [&counted](uint32_t) {
    counted.count.fetch_add(1, std::memory_order_relaxed);
    int payload = use(&counted.thing);
    return counted.count.fetch_sub(1, std::memory_order_acq_rel) > 1 && payload == kPayload;
  });
}

inline bool enter_and_use(void *thing) {
  if (belay_enter(thing, &thing_type)) return false;
  int payload = use(thing);
  belay_leave(thing);
  return payload == kPayload;
}

// Each thread takes the next of `count` objects.
void enter_some(const Setting &setting, size_t count) {
  std::vector<void *> things(count);
  for (void *&thing : things) thing = create_thing(nullptr);
  serve_each(setting, [&](int thread) {
    return [thing = things[thread % count]](uint32_t) { return enter_and_use(thing); };
  });
}

void enter_belay(const Setting &setting) { enter_some(setting, 1); }

// Nothing is shared, so this shows what the machine itself makes of two busy cores.
void enter_apart(const Setting &setting) { enter_some(setting, setting.threads); }

// The same threads on the same cores, which need not be equally fast, but each has the object
// alone.
void enter_alone(const Setting &setting) { enter_belay({setting.threads, setting.keys, true}); }

void create_belay(const Setting &setting) {
  serve(setting, [parent = create_thing(nullptr)](uint32_t) {
    long before = closes;
    belay_release(create_thing(parent));
    return closes == before + 1;
  });
}

struct Child {
  GObject base;
  gpointer parent;
};

GObjectClass *base_class;

void finalize_child(GObject *object) {
  closes++;
  g_object_unref(reinterpret_cast<Child *>(object)->parent);
  base_class->finalize(object);
}

void init_child_class(gpointer type, gpointer) {
  base_class = static_cast<GObjectClass *>(g_type_class_peek_parent(type));
  static_cast<GObjectClass *>(type)->finalize = finalize_child;
}

void create_gobject(const Setting &setting) {
  GType type = g_type_register_static_simple(G_TYPE_OBJECT, "Child", sizeof(GObjectClass),
                                             init_child_class, sizeof(Child), nullptr, {});
  serve(setting, [type, parent = g_object_new(G_TYPE_OBJECT, nullptr)](uint32_t) {
    long before = closes;
    auto *child = static_cast<Child *>(g_object_new(type, nullptr));
    child->parent = g_object_ref(parent);
    g_object_unref(child);
    return closes == before + 1;
  });
}

// ---- Caches ----
//
// Each contestant has `insert`, which gives the address of the key's value, and `hit`, which pins
// the entry, takes that address and lets go. With `Twice`, it hits the key again in between.

struct Key {
  explicit Key(uint64_t number) : words{number * 0x9E3779B97F4A7C15u, number} {}
  const char *bytes() const { return reinterpret_cast<const char *>(words); }
  uint64_t words[2];
};

class BelayCache {
 public:
  BelayCache() { REQUIRE(belay_cache_create(size_t{1} << 30, nullptr, &cache_) == BELAY_OK); }

  void *insert(const Key &key) {
    auto compile = [](void *value, belay_cache_result *result) {
      return belay_cache_result_add(result, value, sizeof(Thing));
    };
    void *value = create_thing(nullptr);
    belay_cache_entry *entry;
    REQUIRE(belay_cache_get(cache_, &key, sizeof key, compile, value, &entry) == BELAY_OK);
    belay_release(entry);
    belay_release(value);
    return value;
  }

  template <bool Twice = false>
  void *hit(const Key &key) {
    belay_cache_entry *entry;
    if (belay_cache_get(cache_, &key, sizeof key, nullptr, nullptr, &entry)) return nullptr;
    void *value = Twice ? hit(key) : belay_cache_entry_value(entry);
    belay_release(entry);
    return value;
  }

 private:
  belay_cache *cache_ = nullptr;
};

class ClockCache {
 public:
  void *insert(const Key &key) {
    auto *value = new Thing{kPayload};
    REQUIRE(cache_->Insert({key.bytes(), sizeof key}, value, &helper_, kCharge).ok());
    return value;
  }

  template <bool Twice = false>
  void *hit(const Key &key) {
    rocksdb::Cache::Handle *handle = cache_->Lookup({key.bytes(), sizeof key});
    if (!handle) return nullptr;
    void *value = Twice ? hit(key) : cache_->Value(handle);
    cache_->Release(handle);
    return value;
  }

 private:
  static constexpr size_t kCharge = 256;
  rocksdb::Cache::CacheItemHelper helper_{
      rocksdb::CacheEntryRole::kMisc,
      [](void *value, rocksdb::MemoryAllocator *) { delete static_cast<Thing *>(value); }};
  std::shared_ptr<rocksdb::Cache> cache_ =
      rocksdb::HyperClockCacheOptions(size_t{1} << 24, kCharge).MakeSharedCache();
};

// The design of TensorFlow's compilation cache: one mutex, a hash map, and a map ordered by use.
class MutexCache {
 public:
  void *insert(const Key &key) {
    Entry &entry = entries_[{key.bytes(), sizeof key}];
    touch(entry);
    return &entry.value;
  }

  void *hit(const Key &key) {
    std::string_view name(key.bytes(), sizeof key);
    std::unique_lock<std::mutex> lock(mutex_);
    auto found = entries_.find(name);
    if (found == entries_.end()) return nullptr;
    Entry &entry = found->second;
    entry.pins++;
    touch(entry);
    lock.unlock();
    void *value = &entry.value;
    lock.lock();
    entry.pins--;
    return value;
  }

 private:
  struct Entry {
    Thing value;
    int pins;
    int64_t last_use;
  };

  // Lets a lookup use the caller's bytes, as the other caches do, rather than a copy of them.
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void touch(Entry &entry) {
    by_last_use_.erase(entry.last_use);
    entry.last_use = ++clock_;
    by_last_use_[entry.last_use] = &entry;
  }

  std::mutex mutex_;  // guards all that follows
  std::unordered_map<std::string, Entry, Hash, std::equal_to<>> entries_;
  std::map<int64_t, Entry *> by_last_use_;
  int64_t clock_ = 0;
};

template <typename Cache>
void hit(const Setting &setting) {
  Cache cache;
  std::vector<void *> values(setting.keys);
  for (uint64_t i = 0; i < setting.keys; i++) values[i] = cache.insert(Key(i));
  serve(setting, [&cache, expected = values.data(), keys = setting.keys](uint32_t random) {
    uint64_t number = random * keys >> 32;
    return cache.hit(Key(number)) == expected[number];
  });
}

template <typename Cache>
void hit_twice(const Setting &setting) {
  Cache cache;
  serve(setting, [&cache, expected = cache.insert(Key(0))](uint32_t) {
    return cache.template hit<true>(Key(0)) == expected;
  });
}

}  // namespace

int main(int argc, char **argv) {
  const std::map<std::string, void (*)(const Setting &)> contestants = {
      {"retain belay", retain_belay},
      {"retain shared_ptr", retain_shared_ptr},
      {"retain atomics", retain_atomics},
      {"enter belay", enter_belay},
      {"enter alone", enter_alone},
      {"enter apart", enter_apart},
      {"create belay", create_belay},
      {"create gobject", create_gobject},
      {"hit belay", hit<BelayCache>},
      {"hit rocksdb", hit<ClockCache>},
      {"hit mutex", hit<MutexCache>},
      {"twice belay", hit_twice<BelayCache>},
      {"twice rocksdb", hit_twice<ClockCache>},
  };
  REQUIRE(argc >= 4);
  auto found = contestants.find(std::string(argv[1]) + " " + argv[2]);
  REQUIRE(found != contestants.end());
  found->second({std::atoi(argv[3]), argc > 4 ? std::strtoull(argv[4], nullptr, 10) : 1});
  return 0;
}
