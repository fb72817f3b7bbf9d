//! Parses periods of time: those of `--since` and `--until`, and the dates that a query mentions.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan, ZonedDateTime};
use shared::Problem;

/// In seconds since 1970.
pub type Period = Range<u32>;
pub const ALWAYS: Period = 0..u32::MAX;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
];

fn seconds(time: Timestamp) -> u32 {
    time.as_second().clamp(0, u32::MAX.into()) as u32
}

fn days(first: Date, length: Span, zone: &TimeZone) -> Option<Period> {
    let start = |date: Date| Some(seconds(date.to_zoned_datetime(zone.clone()).ok()?.timestamp()));
    Some(start(first)?..start(first.checked_add(length).ok()?)?)
}

/// What `--since` or `--until` names: a day, a month, a moment, or a time ago such as `3d`.
pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Period, Problem> {
    let (text, zone) = (text.trim(), now.time_zone());
    let moment = |time: Timestamp| seconds(time)..seconds(time).saturating_add(1);
    let in_zone = |time: DateTime| Some(time.to_zoned_datetime(zone.clone()).ok()?.timestamp());
    let period = match &*text.to_lowercase() {
        "today" => days(now.date(), 1.day(), zone),
        "yesterday" => now.date().yesterday().ok().and_then(|date| days(date, 1.day(), zone)),
        lower => None
            .or_else(|| text.parse().ok().map(moment))
            .or_else(|| days(text.parse().ok().filter(|_| text.len() <= 10)?, 1.day(), zone))
            .or_else(|| in_zone(text.parse().ok()?).map(moment))
            .or_else(|| days(format!("{text}-01").parse().ok()?, 1.month(), zone))
            .or_else(|| Some(moment(now.checked_sub(lower.parse::<Span>().ok()?.abs()).ok()?.timestamp()))),
    };
    period.ok_or_else(|| {
        Problem::new("usage", format!("`{text}` is not a date"))
            .hint("write 2026-05-01, 2026-05, today, yesterday, or a time ago such as 12h, 3d, 2w or 6mo")
    })
}

/// The period between `--since` and `--until`, or `None` if neither is given.
pub fn between(since: Option<&str>, until: Option<&str>) -> Result<Option<Period>, Problem> {
    let parsed = |text: Option<&str>| text.map(|text| parse(text, &ZonedDateTime::now())).transpose();
    let period = parsed(since)?.map_or(0, |it| it.start)..parsed(until)?.map_or(u32::MAX, |it| it.end);
    if period.is_empty() {
        return Err(Problem::new("usage", "--since is later than --until").hint("swap the two"));
    }
    Ok(since.or(until).map(|_| period))
}

/// A time in ISO 8601, in the unit of a [`Period`].
pub fn seconds_of(timestamp: &str) -> Option<u32> {
    timestamp.parse().ok().map(seconds)
}

/// A time in ISO 8601 as the user's clock showed it.
pub fn local_time(timestamp: Option<&str>) -> String {
    let Some(Ok(time)) = timestamp.map(str::parse::<Timestamp>) else { return "undated".into() };
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// The days or months that a query names, in UTC. One without a year stands for each of `years`.
pub fn mentioned(query: &str, years: Range<i16>) -> Vec<Period> {
    let query = shared::text::head(query, 1000).to_lowercase();
    let words: Vec<&str> = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').collect();
    let words: Vec<&str> = words.into_iter().filter(|word| !["", "of"].contains(word)).collect();
    let word = |at: usize| words.get(at).copied().unwrap_or_default();
    let day = |at: usize| word(at).trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']).parse::<i8>().ok();
    let year = |at: usize| word(at).parse::<i16>().ok().filter(|year| *year > 1970);
    let mut periods = Vec::new();
    for (at, text) in words.iter().enumerate() {
        if let Some(date) = text.parse().ok().filter(|_| text.len() == 10) {
            periods.extend(days(date, 1.day(), &TimeZone::UTC));
        }
        let Some((month, _)) = (1..).zip(MONTHS).find(|(_, name)| name == text) else { continue };
        let (day, year) = (day(at.wrapping_sub(1)).or(day(at + 1)), year(at + 1).or(year(at + 2)));
        if *text == "may" && day.is_none() && year.is_none() && word(at.wrapping_sub(1)) != "in" {
            continue;
        }
        for year in year.map_or(years.clone(), |year| year..year.saturating_add(1)) {
            let length = if day.is_some() { 1.day() } else { 1.month() };
            let first = Date::new(year, month, day.unwrap_or(1)).ok();
            periods.extend(first.and_then(|first| days(first, length, &TimeZone::UTC)));
        }
    }
    periods
}

/// The years that a period touches.
pub fn years(period: &Period) -> Range<i16> {
    let year =
        |at: u32| Timestamp::from_second(at.into()).map_or(0, |it| TimeZone::UTC.to_datetime(it).year());
    year(period.start)..year(period.end) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(from: &str, to: &str) -> Period {
        let at = |text: &str| seconds(format!("{text}:00Z").parse().unwrap());
        at(from)..at(to)
    }

    #[test]
    fn days_are_the_user_s_own() {
        let now = "2026-05-10T04:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(8)));
        let of = |text| parse(text, &now).unwrap();
        assert_eq!(of("2026-05-01"), period("2026-04-30T16", "2026-05-01T16"));
        assert_eq!(of("2026-04"), period("2026-03-31T16", "2026-04-30T16"));
        assert_eq!(of("Yesterday"), of("2026-05-09"));
        assert_eq!([of("3d"), of("3 days ago")], [of("2026-05-07T04:00Z"), of("2026-05-07 12:00")]);
        assert!(["soon", "2026-13-01", ""].iter().all(|text| parse(text, &now).is_err()));
    }

    #[test]
    fn a_query_names_days_and_months() {
        let of = |text| mentioned(text, 2025..2027);
        for text in ["on May 3rd, 2026?", "the 3rd of may 2026", "since 2026-05-03"] {
            assert_eq!(of(text), [period("2026-05-03T00", "2026-05-04T00")], "{text}");
        }
        assert_eq!(of("the outage in June")[1], period("2026-06-01T00", "2026-07-01T00"));
        assert_eq!(of("it may fail"), []);
    }
}
