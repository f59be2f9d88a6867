//! Many pointers, sorted by depth, so that a scanner matches a member against all of them at once.

use super::pointer::{Index, Pointer, Step};

/// A set of pointers, by their places in the list that [`Paths`] was made from.
pub type Set = u128;

pub fn set_of(places: &[usize]) -> Set {
    places.iter().fold(0, |set, &place| {
        set | Set::from(true).unbounded_shl(place as u32)
    })
}

pub fn places(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        place
    })
}

#[derive(Debug, Default)]
pub struct Paths {
    all: Set,
    levels: Vec<Level>,
    /// By how many steps they have, which may be none.
    endings: Vec<Set>,
}

/// What each pointer asks of the children of a container at one depth.
#[derive(Debug, Default)]
pub struct Level {
    names: Vec<(Box<[u8]>, Set)>,
    indexes: Vec<(usize, Set)>,
    every: Set,
    /// Those of `every` that have no later `*`.
    pub innermost_every: Set,
    pub last_element: Set,
}

impl Paths {
    pub const MOST_POINTERS: usize = Set::BITS as usize;

    /// Pointers past [`Self::MOST_POINTERS`] are left out.
    pub fn new(pointers: &[Pointer]) -> Self {
        let mut paths = Self::default();
        for (place, pointer) in pointers.iter().take(Self::MOST_POINTERS).enumerate() {
            let (only, mut steps): (Set, _) = (1 << place, pointer.steps());
            paths.all |= only;
            let depth = paths.levels.len().max(steps.len());
            paths.levels.resize_with(depth, Level::default);
            paths.endings.resize(depth + 1, 0);
            if let Some(ending) = paths.endings.get_mut(steps.len()) {
                *ending |= only;
            }
            for level in &mut paths.levels {
                if let Some(step) = steps.split_off_first() {
                    level.add(only, step, steps);
                }
            }
        }
        paths
    }

    pub fn all(&self) -> Set {
        self.all
    }

    pub fn count(&self) -> usize {
        self.all.count_ones() as usize
    }

    /// Those that end at a value inside so many containers.
    pub fn ending_within(&self, containers: usize) -> Set {
        self.endings.get(containers).copied().unwrap_or(0)
    }

    /// For the children of the innermost of so many open containers.
    pub fn within(&self, containers: usize) -> Option<&Level> {
        self.levels.get(containers.checked_sub(1)?)
    }
}

impl Level {
    fn add(&mut self, pointer: Set, step: &Step, later: &[Step]) {
        let Step::Name(name, index) = step else {
            self.every |= pointer;
            if !later.contains(&Step::Every) {
                self.innermost_every |= pointer;
            }
            return;
        };
        file(&mut self.names, name.as_bytes().into(), pointer);
        match index {
            Some(Index::At(index)) => file(&mut self.indexes, *index, pointer),
            Some(Index::Last) => self.last_element |= pointer,
            None => {}
        }
    }

    pub fn to_member(&self, name: &[u8]) -> Set {
        let named = self.names.iter().find(|(other, _)| **other == *name);
        self.every | named.map_or(0, |(_, set)| *set)
    }

    /// Any element may turn out to be the last.
    pub fn to_element(&self, index: usize) -> Set {
        let indexed = self.indexes.iter().find(|(other, _)| *other == index);
        self.every | self.last_element | indexed.map_or(0, |(_, set)| *set)
    }
}

fn file<K: PartialEq>(sets: &mut Vec<(K, Set)>, key: K, pointer: Set) {
    match sets.iter_mut().find(|(other, _)| *other == key) {
        Some((_, set)) => *set |= pointer,
        None => sets.push((key, pointer)),
    }
}
