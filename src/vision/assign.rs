//! The optimal assignment, by the Hungarian method.

/// Pairs each row or each column, whichever are fewer, so that the sum of `gain` is the greatest. A
/// gain that is not finite counts as 0.
pub(super) fn assign(
    [rows, columns]: [usize; 2],
    gain: impl Fn(usize, usize) -> f32,
) -> Vec<(usize, usize)> {
    let is_turned = rows > columns;
    let pair = |few: usize, many: usize| if is_turned { (many, few) } else { (few, many) };
    let (few, many) = (rows.min(columns), rows.max(columns));
    let cost = |one: usize, other: usize| {
        let (row, column) = pair(one, other);
        -f64::from(Some(gain(row, column)).filter(|gain| gain.is_finite()).unwrap_or(0.0))
    };
    // The extra place `many` holds the one that is being added.
    let mut holders: Vec<Option<usize>> = vec![None; many + 1];
    let (mut own_prices, mut prices) = (vec![0.0; few], vec![0.0; many + 1]);
    for new in 0..few {
        let (mut slack, mut before) = (vec![f64::INFINITY; many + 1], vec![many; many + 1]);
        let (mut reached, mut place) = (vec![false; many + 1], many);
        holders[many] = Some(new);
        // Find the cheapest chain of moves that ends in a free place.
        while let Some(holder) = holders[place] {
            reached[place] = true;
            for other in (0..many).filter(|&other| !reached[other]) {
                let reduced = cost(holder, other) - own_prices[holder] - prices[other];
                if reduced < slack[other] {
                    (slack[other], before[other]) = (reduced, place);
                }
            }
            let open = (0..many).filter(|&other| !reached[other]);
            let by_slack = |&a: &usize, &b: &usize| {
                slack[a].total_cmp(&slack[b]).then(holders[a].cmp(&holders[b]))
            };
            place = open.min_by(by_slack).expect("there are enough places");
            let step = slack[place];
            for other in 0..=many {
                match holders[other].filter(|_| reached[other]) {
                    Some(holder) => {
                        own_prices[holder] += step;
                        prices[other] -= step;
                    }
                    None => slack[other] -= step,
                }
            }
        }
        while place != many {
            (holders[place], place) = (holders[before[place]], before[place]);
        }
    }
    (0..many).filter_map(|place| Some(pair(holders[place]?, place))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn best(gains: &[Vec<i8>], taken: u32, skips: usize) -> Option<i32> {
        let Some((row, rest)) = gains.split_first() else { return Some(0) };
        let free = (0..row.len()).filter(|column| taken >> column & 1 == 0);
        let taking =
            free.filter_map(|at| Some(i32::from(row[at]) + best(rest, taken | 1 << at, skips)?));
        taking.chain(skips.checked_sub(1).and_then(|skips| best(rest, taken, skips))).max()
    }

    proptest! {
        #[test]
        fn no_other_assignment_gains_more(
            gains in (0..6_usize).prop_flat_map(|columns| prop::collection::vec(prop::collection::vec(-5..6_i8, columns), 1..6))
        ) {
            let size = [gains.len(), gains[0].len()];
            let pairs = assign(size, |row, column| gains[row][column].into());
            let total = pairs.iter().map(|&(row, column)| i32::from(gains[row][column])).sum();
            prop_assert_eq!(pairs.len(), size[0].min(size[1]));
            prop_assert_eq!(Some(total), best(&gains, 0, size[0] - pairs.len()));
        }
    }
}
