/// Version 1.0 of NumPy's format for a matrix of floats, padded so that the data is aligned.
pub fn npy_header(rows: usize, columns: usize) -> Vec<u8> {
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{fields:117}\n").as_bytes()].concat()
}
