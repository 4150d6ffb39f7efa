//! The Itanium ABI's codes, each with what it stands for. A `#` marks the place of a child node.

/// Abbreviations for names in `std`.
pub const STD_ABBREVIATIONS: [(&str, &str); 6] = [
    ("Sa", "allocator"),
    ("Sb", "basic_string"),
    ("Ss", "string"),
    ("Si", "istream"),
    ("So", "ostream"),
    ("Sd", "iostream"),
];

pub const BUILTIN_TYPES: [(&str, &str); 32] = [
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "decltype(nullptr)"),
    ("DF16b", "std::bfloat16_t"),
    ("DF16_", "_Float16"),
    ("DF32_", "_Float32"),
    ("DF64_", "_Float64"),
];

pub const QUALIFIERS: [(&str, &str); 7] = [
    ("rVK", " const volatile restrict"),
    ("rV", " volatile restrict"),
    ("rK", " const restrict"),
    ("r", " restrict"),
    ("VK", " const volatile"),
    ("V", " volatile"),
    ("K", " const"),
];

/// Symbols that the compiler generates for a type.
pub const SPECIAL_TYPE_NAMES: [(&str, &str); 4] = [
    ("TV", "vtable for #"),
    ("TT", "VTT for #"),
    ("TI", "typeinfo for #"),
    ("TS", "typeinfo name for #"),
];

/// Symbols that it generates for a function or a variable.
pub const SPECIAL_ENTITY_NAMES: [(&str, &str); 4] = [
    ("TH", "TLS init function for #"),
    ("TW", "TLS wrapper function for #"),
    ("GV", "guard variable for #"),
    ("GTt", "transaction clone for #"),
];

/// Each with its number of operands, or 0 where its expression has a form of its own.
#[rustfmt::skip]
pub const OPERATORS: [(&str, (&str, u8)); 50] = [
    ("nw", ("new", 0)), ("na", ("new[]", 0)), ("dl", ("delete", 0)), ("da", ("delete[]", 0)),
    ("cl", ("()", 0)), ("ix", ("[]", 0)), ("qu", ("?", 0)), ("aw", ("co_await", 1)),
    ("ps", ("+", 1)), ("ng", ("-", 1)), ("ad", ("&", 1)), ("de", ("*", 1)),
    ("co", ("~", 1)), ("nt", ("!", 1)), ("pp", ("++", 1)), ("mm", ("--", 1)),
    ("pl", ("+", 2)), ("mi", ("-", 2)), ("ml", ("*", 2)), ("dv", ("/", 2)), ("rm", ("%", 2)),
    ("an", ("&", 2)), ("or", ("|", 2)), ("eo", ("^", 2)), ("ls", ("<<", 2)), ("rs", (">>", 2)),
    ("pL", ("+=", 2)), ("mI", ("-=", 2)), ("mL", ("*=", 2)), ("dV", ("/=", 2)), ("rM", ("%=", 2)),
    ("aN", ("&=", 2)), ("oR", ("|=", 2)), ("eO", ("^=", 2)), ("lS", ("<<=", 2)), ("rS", (">>=", 2)),
    ("eq", ("==", 2)), ("ne", ("!=", 2)), ("lt", ("<", 2)), ("gt", (">", 2)),
    ("le", ("<=", 2)), ("ge", (">=", 2)), ("ss", ("<=>", 2)), ("aS", ("=", 2)),
    ("aa", ("&&", 2)), ("oo", ("||", 2)), ("cm", (",", 2)),
    ("pm", ("->*", 2)), ("pt", ("->", 2)), ("dt", (".", 2)),
];

#[derive(Clone, Copy)]
pub enum Part {
    Type,
    Expression,
    Operand,
    /// Expressions up to an `E`.
    Expressions,
}

use Part::{Expression, Expressions, Operand, Type};

pub const EXPRESSION_FORMS: [(&str, (&str, &[Part])); 22] = [
    ("cl", ("#(#)", &[Operand, Expressions])),
    ("ix", ("#[#]", &[Operand, Expression])),
    ("qu", ("#?# : #", &[Operand, Operand, Operand])),
    ("ds", ("#.*#", &[Operand, Operand])),
    ("pp_", ("++#", &[Operand])),
    ("mm_", ("--#", &[Operand])),
    ("pp", ("#++", &[Operand])),
    ("mm", ("#--", &[Operand])),
    ("st", ("sizeof (#)", &[Type])),
    ("sz", ("sizeof #", &[Operand])),
    ("sZ", ("sizeof...(#)", &[Expression])),
    ("at", ("alignof (#)", &[Type])),
    ("az", ("alignof #", &[Operand])),
    ("nx", ("noexcept(#)", &[Expression])),
    ("tw", ("throw #", &[Operand])),
    ("gs", ("::#", &[Expression])),
    ("tl", ("#{#}", &[Type, Expressions])),
    ("il", ("{#}", &[Expressions])),
    ("sc", ("static_cast<#>(#)", &[Type, Expression])),
    ("dc", ("dynamic_cast<#>(#)", &[Type, Expression])),
    ("cc", ("const_cast<#>(#)", &[Type, Expression])),
    ("rc", ("reinterpret_cast<#>(#)", &[Type, Expression])),
];
