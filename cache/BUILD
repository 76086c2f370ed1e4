load("//tools/build:defs.bzl", "belay_binary", "belay_library", "belay_test", "belay_unit_test")

filegroup(
    name = "public_headers",
    srcs = glob(["include/belay/*.h"]),
    visibility = ["//:__subpackages__"],
)

belay_library(
    name = "headers",
    hdrs = [":public_headers"],
    strip_include_prefix = "include",
    visibility = ["//cache:__subpackages__"],
)

belay_library(
    name = "cache",
    srcs = [
        "cache.c",
        "entry.c",
        "fetch.c",
        "index.c",
        "persist.c",
        "recency.c",
        "serving.c",
        "shortcut.c",
        "table.c",
    ],
    hdrs = [
        "cache.h",
        "entry.h",
        "index.h",
        "persist.h",
        "recency.h",
        "shortcut.h",
        "table.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":headers",
        "//cache/store",
        "//objects",
        "//tools/build:ck",
    ],
)

belay_unit_test(
    name = "unit_test",
    srcs = [
        "fetch_test.c",
        "index_test.c",
        "persist_test.c",
        "serving_test.c",
        "shortcut_test.c",
    ],
    deps = [
        "//cache/testing",
        "//tools/build:m",
    ],
)

[belay_test(
    name = name,
    srcs = [name + ".c"],
    deps = ["//cache/testing"],
) for name in [
    "model_test",
    "stress_test",
    "threads_test",
]]

belay_test(
    name = "record_fuzz",
    srcs = ["record_fuzz.c"],
    args = ["--runs=3000"],
    deps = [
        ":cache",
        "//objects/testing",
        "//tools/fuzz:driver",
    ],
)

belay_binary(
    name = "scale_bench",
    testonly = True,
    srcs = ["scale_bench.c"],
    deps = ["//cache/testing"],
)
