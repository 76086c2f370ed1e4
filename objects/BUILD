load("//tools/build:defs.bzl", "amalgamation", "belay_library", "belay_test", "belay_unit_test", "not_under")

filegroup(
    name = "public_headers",
    srcs = glob(["include/belay/*.h"]),
    visibility = ["//:__subpackages__"],
)

belay_library(
    name = "headers",
    hdrs = [":public_headers"],
    strip_include_prefix = "include",
)

# Making and releasing an object runs through all of these.
HOT = [
    "block.c",
    "close.c",
    "gate.c",
    "graph.c",
    "kind.c",
    "memory.c",
    "object.c",
    "reference.c",
]

amalgamation(
    name = "hot",
    srcs = HOT,
)

belay_library(
    name = "objects",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"] + HOT,
    ) + [
        "registry.h",
        "system.h",
        ":hot",
    ] + select({
        "@platforms//os:windows": glob(["windows/*"]),
        "//conditions:default": glob(["posix/*"]),
    }),
    hdrs = [
        "gate.h",
        "list.h",
        "loan.h",
        "platform.h",
        "state.h",
        "support.h",
        "text.h",
    ],
    linkopts = select({
        "@platforms//os:windows": [],
        "//conditions:default": [
            "-pthread",
            "-ldl",
        ],
    }),
    visibility = ["//visibility:public"],
    deps = [":headers"],
)

belay_unit_test(
    name = "unit_test",
    srcs = [
        "close_test.c",
        "object_test.c",
        "registry.h",
        "report_test.c",
    ],
    deps = [
        ":objects",
        "//objects/testing",
        "//tools/build:jansson",
    ],
)

[belay_test(
    name = name,
    srcs = [name + ".c"],
    target_compatible_with = compatible,
    deps = [
        ":objects",
        "//objects/testing",
    ],
) for name, compatible in {
    "allocation_test": [],
    "block_test": [],
    "loan_test": [],
    "scale_test": not_under("tsan"),  # one thread
    "threads_test": [],
}.items()]

[sh_test(
    name = model + "_model_test",
    srcs = ["model_test.sh"],
    args = ["$(rootpath %s.pml)" % model],
    data = [model + ".pml"],
    target_compatible_with = not_under("asan", "tsan"),
) for model in [
    "loan",
    "protocol",
]]
