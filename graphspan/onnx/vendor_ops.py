"""Definitions of the ops from outside ONNX that graphspan converts. Exporters use them freely."""

from onnx.defs import OpSchema

_DOMAIN = "com.microsoft"
_INPUTS = {"CDist": "AB", "MurmurHash3": "X", "Tokenizer": "X"}


def vendor_schema(op_type: str, domain: str) -> OpSchema | None:
    """The op's inputs and output, if it is one of these. Its converter checks the rest."""
    if domain != _DOMAIN or op_type not in _INPUTS:
        return None
    inputs = [OpSchema.FormalParameter(name, name) for name in _INPUTS[op_type]]
    outputs = [OpSchema.FormalParameter("Y", "Y")]
    types: list[tuple[str, list[str], str]] = [(name, [], "") for name in _INPUTS[op_type] + "Y"]
    return OpSchema(op_type, domain, 1, inputs=inputs, outputs=outputs, type_constraints=types)
