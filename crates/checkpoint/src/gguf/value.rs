//! Metadata values.

use std::collections::BTreeMap;

pub type Metadata = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    String(String),
    /// The elements are all of one type.
    Array(Vec<Value>),
}

/// The number that stands for each type in a file.
pub(super) mod tag {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

impl Value {
    /// Any integer that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// Any integer that fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.integer()?.try_into().ok()
    }

    /// Any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => self.integer().map(|number| number as f64),
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(elements) = self { Some(elements) } else { None }
    }

    /// An `F32` keeps exactly its value. Infinities and NaN become strings, as in [`crate::read_json`].
    pub fn to_json(&self) -> serde_json::Value {
        match *self {
            Self::U8(number) => number.into(),
            Self::I8(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U64(number) => number.into(),
            Self::I64(number) => number.into(),
            Self::F32(number) => Self::F64(number.into()).to_json(),
            Self::F64(f64::INFINITY) => "Infinity".into(),
            Self::F64(f64::NEG_INFINITY) => "-Infinity".into(),
            Self::F64(number) if number.is_nan() => "NaN".into(),
            Self::F64(number) => number.into(),
            Self::Bool(flag) => flag.into(),
            Self::String(ref text) => text.as_str().into(),
            Self::Array(ref elements) => elements.iter().map(Self::to_json).collect(),
        }
    }

    fn integer(&self) -> Option<i128> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::I8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U64(number) => Some(number.into()),
            Self::I64(number) => Some(number.into()),
            _ => None,
        }
    }

    pub(super) fn tag(&self) -> u32 {
        match self {
            Self::U8(_) => tag::U8,
            Self::I8(_) => tag::I8,
            Self::U16(_) => tag::U16,
            Self::I16(_) => tag::I16,
            Self::U32(_) => tag::U32,
            Self::I32(_) => tag::I32,
            Self::U64(_) => tag::U64,
            Self::I64(_) => tag::I64,
            Self::F32(_) => tag::F32,
            Self::F64(_) => tag::F64,
            Self::Bool(_) => tag::BOOL,
            Self::String(_) => tag::STRING,
            Self::Array(_) => tag::ARRAY,
        }
    }
}
