//! Chat syntax: reading answers, and picking a description from a template.

mod reading;
mod round_trip;
mod support;
