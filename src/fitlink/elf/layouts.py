"""The shapes of ELF's records in each word size, for code that packs or unpacks only a few."""

from _struct import Struct

MAGIC = b"\x7fELF"


class Layouts:
    def __init__(self, word_size: int) -> None:
        wide = word_size == 8
        word, signed = ("Q", "q") if wide else ("I", "i")
        self.word = Struct(f"<{word}")
        self.header = Struct(f"<16sHHI3{word}I6H")
        self.section = Struct(f"<II4{word}II2{word}")
        self.segment = Struct("<II6Q" if wide else "<8I")
        self.symbol = Struct("<IBBHQQ" if wide else "<IIIBBH")
        self.rel = Struct(f"<2{word}")
        self.rela = Struct(f"<2{word}{signed}")
        self.dynamic = Struct(f"<2{word}")
        self.compression = Struct("<I4xQQ" if wide else "<III")
        self.symbol_shift = 32 if wide else 8
        self.segment_fields = ["type", "offset", "address", "load_address", "file_size", "size"]
        self.segment_fields.insert(1 if wide else 6, "flags")
        self.segment_fields.append("alignment")


_LAYOUTS = {4: Layouts(4), 8: Layouts(8)}


def layouts_for(word_size: int) -> Layouts:
    return _LAYOUTS[word_size]
