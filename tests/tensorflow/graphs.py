"""tensord/builder.h and tensord/graph.h, through ctypes."""

import contextlib
import ctypes as c

from runtime import Attr, Attrs, Refused, attr_of, c_array, struct

Names = struct(items=c.POINTER(c.c_char_p), count=c.c_size_t)
Pair = struct(key=c.c_char_p, value=c.c_char_p)
Serialized = struct(data=c.c_void_p, size=c.c_size_t, allocator=c.c_void_p)
Node = struct(ret=Names, op=c.c_char_p, arg=Names, attr=Attrs, dep=Names, device=c.c_char_p)
Signature = struct(
    struct_size=c.c_size_t,
    name=c.c_char_p,
    inputs=c.c_char_p,
    outputs=c.c_char_p,
    attrs=c.c_char_p,
    is_stateful=c.c_bool,
)
Spec = struct(
    struct_size=c.c_size_t,
    signature=c.POINTER(Signature),
    nodes=c.POINTER(Node),
    node_count=c.c_size_t,
    rets=c.POINTER(Pair),
    ret_count=c.c_size_t,
    control_rets=Names,
)
ImportOptions = struct(
    struct_size=c.c_size_t,
    prefix=c.c_char_p,
    uniquify_names=c.c_bool,
    uniquify_prefix=c.c_bool,
    input_map=c.POINTER(Pair),
    input_map_count=c.c_size_t,
    skip_mapped_nodes=c.c_bool,
    control_dependencies=Names,
    return_tensors=Names,
    return_nodes=Names,
)
Subgraph = struct(
    struct_size=c.c_size_t, name=c.c_char_p, inputs=Names, outputs=Names, targets=Names
)


def names(items):
    return Names(c_array(c.c_char_p, [item.encode() for item in items]), len(items))


def pairs(mapping):
    return c_array(Pair, [Pair(key.encode(), value.encode()) for key, value in mapping.items()])


def node_of(keep, ret, op, arg=(), attr=None, dep=(), device=""):
    attrs = c_array(Attr, [attr_of(key, value, keep) for key, value in (attr or {}).items()])
    attrs = Attrs(attrs, len(attrs))
    return Node(names(ret), op.encode(), names(arg), attrs, names(dep), device.encode())


def serialized(library, function, *arguments):
    message = Serialized()
    library.call(function, *arguments, c.byref(message))
    data = c.string_at(message.data, message.size)
    library.c.td_serialized_fini(c.byref(message))
    return data


def build_node(library, *fields):
    keep = []
    return serialized(library, "td_build_node", None, c.byref(node_of(keep, *fields)))


def build_function(library, signature, nodes, rets=None, control_rets=()):
    """Without `rets`, it is td_define_function."""
    keep = []
    signature = Signature(c.sizeof(Signature), *(text.encode() for text in signature))
    nodes = c_array(Node, [node_of(keep, *fields) for fields in nodes])
    values = pairs(rets or {})
    spec = Spec(c.sizeof(Spec), c.pointer(signature), nodes, len(nodes), values, len(values))
    spec.control_rets = names(control_rets)
    function = "td_build_function" if rets else "td_define_function"
    return serialized(library, function, library.registry, None, c.byref(spec))


class Graph(contextlib.ExitStack):
    def __init__(self, library):
        super().__init__()
        self.library = library
        self.c = library.create(self, "td_graph_create", "td_graph_destroy", library.registry, None)

    def add(self, data, prefix="", input_map=None, **given):
        """Imports, and returns the three lists of results, or raises Refused."""
        given = {
            key: names(item) if isinstance(item, list) else item for key, item in given.items()
        }
        options = ImportOptions(c.sizeof(ImportOptions), prefix.encode(), **given)
        options.input_map, options.input_map_count = pairs(input_map or {}), len(input_map or {})
        arguments = self.c, data, c.c_size_t(len(data)), c.byref(options)
        results = self.library.create(
            self, "td_graph_import", "td_import_results_destroy", *arguments
        )
        lists = c.cast(results, c.POINTER(Names))[:3]
        return tuple([name.decode() for name in one.items[: one.count]] for one in lists)

    def outcome(self, data, options):
        try:
            return self.add(data, **options)
        except Refused as refusal:
            return refusal.code

    def export(self):
        return serialized(self.library, "td_graph_export", self.c)

    def to_function(self, name, inputs, outputs, targets=()):
        lists = map(names, (inputs, outputs, targets))
        subgraph = Subgraph(c.sizeof(Subgraph), name.encode(), *lists)
        return serialized(self.library, "td_graph_to_function", self.c, c.byref(subgraph))
