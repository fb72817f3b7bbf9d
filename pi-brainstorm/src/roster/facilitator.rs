//! Choosing who writes a meeting's summaries and its conclusion.

use super::Roster;
use crate::config::{Participant, free_name};

impl Roster<'_> {
    /// The facilitator's place among `members`, which so far are the seats. One that has no seat is added.
    ///
    /// `picked` is `--facilitator`, which comes before the config's choice. The default is the first seat.
    pub fn choose_facilitator(&self, picked: Option<&str>, members: &mut Vec<Participant>) -> usize {
        let Some(wanted) = picked.or(self.config.facilitator.as_deref()) else { return 0 };
        let is_named = |who: &Participant| who.display_name.eq_ignore_ascii_case(wanted);
        let is_seated = |who: &Participant| is_named(who) || who.model == wanted;
        let configured = self.config.members().find(|who| is_named(who));
        // A seat that `--model` happened to give the same name is not the configured participant.
        let is_same =
            |who: &Participant| configured.is_none_or(|known| known.configured_as == who.configured_as);
        if let Some(seat) = members.iter().position(|who| is_seated(who) && is_same(who)) {
            return seat;
        }
        let separate = configured.cloned().unwrap_or_else(|| Participant {
            display_name: wanted.into(),
            ..self.participants_for(&[wanted.into()]).swap_remove(0)
        });
        members.push(Participant { display_name: free_name(&separate.display_name, members), ..separate });
        members.len() - 1
    }
}
