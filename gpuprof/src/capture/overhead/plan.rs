//! Decides how much to thin each kind of a thread's events.

/// Stacks always get this share of the budget, or nothing could be said of lines.
const LEAST_FOR_STACKS: f64 = 0.15;
/// Cold caches make events cost the job somewhat more than we can see.
const AIM: f64 = 0.8;
const LONGEST_BLOCK: f64 = 4096.0;

/// `fixed` is the share of the thread's time that no thinning can save, and `demands` are the shares
/// that sending all of each kind would add. Returns how many of each kind to send one of.
///
/// Cheap kinds are left whole, and the others share what is left equally.
pub fn blocks(budget: f64, fixed: f64, demands: &[f64]) -> Vec<u32> {
    let mut left = (budget * AIM - fixed).max(budget * LEAST_FOR_STACKS);
    let mut order = Vec::from_iter(0..demands.len());
    order.sort_by(|&a, &b| demands[a].total_cmp(&demands[b]));
    let mut blocks = vec![1; demands.len()];
    for (done, &index) in order.iter().enumerate() {
        let share = left / (demands.len() - done) as f64;
        let block = (demands[index] / share).ceil().clamp(1.0, LONGEST_BLOCK);
        left -= (demands[index] / block).min(share);
        blocks[index] = block as u32;
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::blocks;

    #[test]
    fn only_the_costly_kinds_are_thinned_and_only_as_far_as_needed() {
        assert_eq!(blocks(0.03, 0.0, &[0.01, 0.001]), [1, 1]);
        assert_eq!(blocks(0.03, 0.004, &[0.1, 0.001]), [6, 1]);
    }

    #[test]
    fn some_stacks_are_taken_even_when_the_traps_use_up_the_budget() {
        assert_eq!(blocks(0.03, 0.2, &[0.44]), [98]);
    }
}
