//! Lengths and values that may depend on dynamic axes.

use std::fmt;

/// The length of a dynamic axis.
pub(crate) type Symbol = usize;

/// A length, or an element of a small tensor. Whatever overflows is unknown.
#[derive(Clone, Debug)]
pub(crate) enum Num {
    /// An integer times some symbols, which are sorted. Products are all that reshaping needs.
    Term(i64, Vec<Symbol>),
    /// A number that is no integer.
    Real(f64),
    Unknown,
}

/// Bounds the work that a chain of squarings can cause.
const MAX_SYMBOLS: usize = 16;

impl From<i64> for Num {
    fn from(value: i64) -> Self {
        Num::Term(value, Vec::new())
    }
}

impl From<Option<i64>> for Num {
    fn from(value: Option<i64>) -> Self {
        value.map_or(Num::Unknown, Num::from)
    }
}

impl Num {
    pub(crate) fn symbol(symbol: Symbol) -> Self {
        Num::Term(1, vec![symbol])
    }

    pub(crate) fn real(value: f64) -> Self {
        let whole = value.fract() == 0.0 && value.abs() < 1e15;
        if whole { (value as i64).into() } else { Num::Real(value) }
    }

    pub(crate) fn int(&self) -> Option<i64> {
        match self {
            Num::Term(factor, symbols) if symbols.is_empty() => Some(*factor),
            _ => None,
        }
    }

    pub(crate) fn float(&self) -> Option<f64> {
        if let Num::Real(value) = self { Some(*value) } else { Some(self.int()? as f64) }
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.int() == Some(value)
    }

    /// Whether the two are certainly equal.
    pub(crate) fn same(&self, other: &Num) -> bool {
        matches!((self, other), (Num::Term(a, x), Num::Term(b, y)) if a == b && x == y)
    }

    /// Whether the two are certainly unequal.
    pub(crate) fn differs(&self, other: &Num) -> bool {
        self.int().zip(other.int()).is_some_and(|(a, b)| a != b)
    }

    pub(crate) fn has(&self, symbol: Symbol) -> bool {
        matches!(self, Num::Term(_, symbols) if symbols.contains(&symbol))
    }

    /// This number where `symbol` is `value`.
    pub(crate) fn substitute(&self, symbol: Symbol, value: i64) -> Num {
        let Num::Term(factor, symbols) = self else { return self.clone() };
        let part = |&s: &Symbol| if s == symbol { value.into() } else { Num::symbol(s) };
        symbols.iter().map(part).fold((*factor).into(), |all: Num, part| all.times(&part))
    }

    pub(crate) fn times(&self, other: &Num) -> Num {
        let (Num::Term(a, x), Num::Term(b, y)) = (self, other) else { return Num::Unknown };
        let mut symbols = [x.as_slice(), y].concat();
        symbols.sort_unstable();
        match a.checked_mul(*b) {
            Some(0) => 0.into(),
            Some(factor) if symbols.len() <= MAX_SYMBOLS => Num::Term(factor, symbols),
            _ => Num::Unknown,
        }
    }

    pub(crate) fn plus(&self, other: &Num) -> Num {
        match (self, other) {
            (zero, sum) | (sum, zero) if zero.is(0) => sum.clone(),
            (Num::Term(a, x), Num::Term(b, y)) if x == y => {
                Num::from(a.checked_add(*b)).times(&Num::Term(1, x.clone()))
            }
            _ => Num::Unknown,
        }
    }

    /// The quotient, if nothing remains.
    pub(crate) fn over(&self, other: &Num) -> Option<Num> {
        let (Num::Term(a, x), Num::Term(b, y)) = (self, other) else {
            return other.is(1).then(|| self.clone());
        };
        let mut symbols = x.clone();
        for symbol in y {
            symbols.remove(symbols.iter().position(|known| known == symbol)?);
        }
        (a.checked_rem(*b)? == 0).then(|| Num::Term(a / b, symbols))
    }

    pub(crate) fn product(factors: &[Num]) -> Num {
        factors.iter().fold(1.into(), |all: Num, factor| all.times(factor))
    }
}

impl fmt::Display for Num {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.float() {
            Some(value) => value.fmt(f),
            None => f.write_str("?"),
        }
    }
}
