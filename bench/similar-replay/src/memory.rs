//! Stands in for what the bridge keeps in Redis.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::calibration;
use crate::evidence::{NEIGHBOURS, Neighbour};
use crate::formats::IndexedQuestion;
use crate::tally::RouteTally;

#[derive(Default)]
pub struct Index(Vec<Indexed>);

struct Indexed {
    vector: Bytes,
    point: Point,
    record: IndexedQuestion,
}

/// A vector in the form that is quickest to multiply, since the search takes most of a replay's time.
struct Point {
    values: Vec<i16>,
    length: f64,
}

impl Point {
    fn new(vector: &[u8]) -> Self {
        let values = Vec::from_iter(vector.iter().map(|&byte| i16::from(byte as i8)));
        let length = dot(&values, &values).sqrt();
        Self { values, length }
    }

    fn distance(&self, other: &Self) -> f64 {
        (1.0 - dot(&self.values, &other.values) / (self.length * other.length)).max(0.0)
    }
}

fn dot(one: &[i16], other: &[i16]) -> f64 {
    let product = |(a, b): (&i16, &i16)| i32::from(*a) * i32::from(*b);
    one.iter().zip(other).map(product).sum::<i32>().into()
}

impl Index {
    pub fn add(&mut self, vector: Bytes, record: IndexedQuestion) {
        let point = Point::new(&vector);
        self.0.push(Indexed {
            vector,
            point,
            record,
        });
    }

    /// Nearest first.
    pub fn search(&self, vector: &[u8]) -> Vec<Neighbour> {
        let point = Point::new(vector);
        let distances = self.0.iter().map(|other| point.distance(&other.point));
        let mut nearest = Vec::from_iter(distances.zip(0..));
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0);
        if nearest.len() > NEIGHBOURS {
            nearest.select_nth_unstable_by(NEIGHBOURS, order);
            nearest.truncate(NEIGHBOURS);
        }
        nearest.sort_by(order);
        let neighbour = |(distance, place): (f64, usize)| {
            let Indexed { vector, record, .. } = &self.0[place];
            Neighbour {
                key: place.to_string().into(),
                distance,
                vector: vector.clone(),
                record: record.clone(),
                purged: false,
            }
        };
        nearest.into_iter().map(neighbour).collect()
    }
}

/// Does as `tally.lua` does.
#[derive(Default)]
pub struct Counts(BTreeMap<String, f64>);

impl Counts {
    pub fn add(&mut self, fields: Vec<String>, max_mismatch: f64) {
        for field in fields {
            *self.0.entry(field).or_default() += 1.0;
        }
        if self.0.get("age") >= Some(&(calibration::memory(max_mismatch) as f64)) {
            self.0.values_mut().for_each(|count| *count /= 2.0);
        }
    }

    pub fn read(&self) -> RouteTally {
        RouteTally::read(self.0.iter().map(|(field, count)| (field, *count)))
    }
}
