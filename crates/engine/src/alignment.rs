//! When each token is spoken: dynamic time warping through the attention of a speech model's aligning heads.

use kerncast_ir::Alignment;

/// A row for each token, and a column for each of the encoder's rows.
type Matrix = Vec<Vec<f32>>;

/// The rows of `queries` and `keys` hold all the heads side by side.
struct Head<'a> {
    queries: &'a [f32],
    keys: &'a [f32],
    width: usize,
    columns: std::ops::Range<usize>,
}

impl Head<'_> {
    /// Over all keys, and then cut to the first `heard`.
    fn attention(&self, heard: usize) -> Matrix {
        // Transposed, so that each score is one sum in order, and still vectorised.
        let across = |column: usize| Vec::from_iter(self.keys.chunks(self.width).map(|key| key[column]));
        let keys: Matrix = self.columns.clone().map(across).collect();
        let attend = |query: &[f32]| {
            let mut scores = vec![0.0; self.keys.len() / self.width];
            for (factor, across) in query[self.columns.clone()].iter().zip(&keys) {
                scores.iter_mut().zip(across).for_each(|(score, key)| *score += factor * key);
            }
            let largest = scores.iter().copied().fold(f32::MIN, f32::max);
            scores.iter_mut().for_each(|score| *score = libm::expf(*score - largest));
            let total: f32 = scores.iter().sum();
            scores[..heard].iter().map(|weight| weight / total).collect()
        };
        self.queries.chunks(self.width).map(attend).collect()
    }
}

/// Gives each column a mean of 0 and a deviation of 1.
fn standardize(matrix: &mut Matrix) {
    let count = matrix.len() as f64;
    for column in 0..matrix[0].len() {
        let values = || matrix.iter().map(|row| f64::from(row[column]));
        let mean = values().sum::<f64>() / count;
        let deviation = (values().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
        for row in matrix.iter_mut() {
            row[column] = if deviation > 0.0 { ((f64::from(row[column]) - mean) / deviation) as f32 } else { 0.0 };
        }
    }
}

/// The row is mirrored at its ends.
fn median_filtered(row: &[f32], width: usize) -> Vec<f32> {
    let reach = width / 2;
    let last = row.len() - 1;
    if last < reach {
        return row.to_vec();
    }
    let mut window = vec![0.0; width];
    let median_at = |centre: usize| {
        for (offset, value) in window.iter_mut().enumerate() {
            *value = row[last - last.abs_diff((centre + offset).abs_diff(reach))];
        }
        *window.select_nth_unstable_by(reach, f32::total_cmp).1
    };
    (0..row.len()).map(median_at).collect()
}

#[derive(Clone, Copy)]
enum Move {
    Both,
    NextToken,
    NextColumn,
}

/// The column at which the path of the largest sum, from corner to corner, enters each row.
fn entries(matrix: &Matrix) -> Vec<usize> {
    let columns = matrix[0].len();
    let mut moves = Vec::new();
    let mut above = vec![f32::NEG_INFINITY; columns + 1];
    above[0] = 0.0;
    for row in matrix {
        let mut sums = vec![f32::NEG_INFINITY; columns + 1];
        for (column, value) in row.iter().enumerate() {
            let (both, next_token, next_column) = (above[column], above[column + 1], sums[column]);
            let (best, taken) = if both > next_token && both > next_column {
                (both, Move::Both)
            } else if column == 0 || (next_token > both && next_token > next_column) {
                (next_token, Move::NextToken)
            } else {
                (next_column, Move::NextColumn)
            };
            sums[column + 1] = best + value;
            moves.push(taken);
        }
        above = sums;
    }
    let mut entries = vec![0; matrix.len()];
    let mut column = columns - 1;
    for row in (1..matrix.len()).rev() {
        while matches!(moves[row * columns + column], Move::NextColumn) {
            column -= 1;
        }
        entries[row] = column;
        column -= usize::from(matches!(moves[row * columns + column], Move::Both));
    }
    entries
}

/// The encoder's row at which each token ends: a token's query looks at the speech that follows it. Only the first `heard`
/// rows count.
pub(crate) fn token_ends(
    alignment: Alignment,
    width: usize,
    queries: &[f32],
    keys: &[f32],
    heard: usize,
) -> Vec<usize> {
    let head_size = width / alignment.heads;
    let mut total = vec![vec![0.0; heard]; queries.len() / width];
    for first in (0..width).step_by(head_size) {
        let mut attention = Head { queries, keys, width, columns: first..first + head_size }.attention(heard);
        standardize(&mut attention);
        for (sums, row) in total.iter_mut().zip(attention) {
            sums.iter_mut().zip(median_filtered(&row, alignment.median_width)).for_each(|(sum, value)| *sum += value);
        }
    }
    entries(&total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_follows_a_staircase_and_never_goes_back() {
        let staircase = |steps: &[usize]| {
            let row =
                |run: &[usize]| (0..9).map(|at| if (run[0]..run[1]).contains(&at) { 1.0 } else { -1.0 }).collect();
            entries(&steps.windows(2).map(row).collect())
        };
        assert_eq!(staircase(&[0, 2, 3, 7, 9]), [0, 2, 3, 7]);
        assert_eq!(entries(&vec![vec![0.0]; 3]), [0, 0, 0]);
        assert_eq!(median_filtered(&[9.0, 1.0, 2.0, 8.0, 3.0], 3), [1.0, 2.0, 2.0, 3.0, 8.0]);
    }
}
