//! The filter reads text 16 bytes at a time. On seeded texts of many lengths, it must agree with the
//! same rules applied to one character after another.

use fastrand::Rng;
use ragweir::internal::{Facts, Tree, canonical, explain, route};
use ragweir::policy::Policy;
use serde_json::{Map, Value, json};

use crate::oracles::{self, sample};
use crate::properties::{mutated, spell};

const POLICY: &str = "{ tenant: { value: t }, routes: [{ name: r, match: { prefix: / }, question: /q, cache: { ttl: 1m, share: tenant } }] }";
const LINE_ENDS: &str = "\n\r\u{b}\u{c}\u{85}\u{2028}\u{2029}";

/// Runs of letters, of any length up to a few blocks, around characters of the alphabet.
fn text(alphabet: &[char], random: &mut Rng) -> String {
    let longest_run = [1, 4, 40][random.usize(..3)];
    let mut text = String::new();
    for _ in 0..random.usize(..24) {
        text.extend((0..random.usize(..longest_run)).map(|_| random.char('q'..='s')));
        text.extend(random.choice(alphabet));
    }
    text
}

fn some_of(characters: impl Iterator<Item = char>, random: &mut Rng) -> Vec<char> {
    let rarity = random.usize(1..8);
    characters.filter(|_| random.usize(..rarity) == 0).collect()
}

fn canonical_form(body: &str) -> String {
    let mut form = Vec::new();
    let tree = Tree::parse(body.as_bytes()).unwrap();
    canonical(tree.root(), Vec::new(), &mut form);
    String::from_utf8(form).unwrap()
}

fn quoted(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' | '\r' | '\t' => character.escape_default().to_string(),
        ..' ' => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

#[test]
fn names_are_sorted_and_strings_get_the_fewest_escapes() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let characters = ('\0'..='#').chain("/[\\]\u{7f}é\u{7ff}\u{800}中\u{ffff}😀".chars());
        let alphabet = some_of(characters, random);
        // Names that start alike, and that differ only past their eighth byte or by a zero byte.
        let stem = text(&alphabet, random);
        let mut members = Map::new();
        for _ in 0..random.usize(..40) {
            let name = stem.chars().take(random.usize(..12));
            let name = name.chain(random.choice(['\0', 'a', 'é']).filter(|_| random.bool()));
            members.insert(name.collect(), text(&alphabet, random).into());
        }
        let mut sorted = Vec::from_iter(&members);
        sorted.sort_by_key(|(name, _)| *name);
        let written = sorted
            .iter()
            .map(|(name, value)| format!("{}:{}", quoted(name), quoted(value.as_str().unwrap())));
        let expected = format!("{{{}}}", Vec::from_iter(written).join(","));
        let object = Value::Object(members.clone());
        for body in [object.to_string(), spell(&object, random)] {
            assert_eq!(canonical_form(&body), expected, "seed {seed}");
            oracles::json(&mutated(body.as_bytes(), random));
        }
        if let Some(name) = random.choice(members.keys()) {
            let again = spell(&json!(name), random);
            let twice = format!("{{{again}:0,{}", &expected[1..]);
            assert!(Tree::parse(twice.as_bytes()).is_err(), "seed {seed}");
        }
    }
}

#[test]
fn a_bad_byte_is_refused_wherever_it_is_in_a_string() {
    let bad: [&[u8]; 8] = [
        b"\x1f",
        b"\xff",
        b"\xe4\xb8",
        b"\xed\xa0\x80",
        b"\\x",
        b"\\u12g4",
        b"\\ud83d",
        b"\\ud83d\\u0041",
    ];
    for start in ["\"", "\"\\n"] {
        for place in 0..150 {
            let body = |middle: &[u8]| {
                let letters = [b'x'; 150];
                let (before, after) = letters.split_at(place);
                [start.as_bytes(), before, middle, after, b"\""].concat()
            };
            assert!(Tree::parse(&body(b"\\ud83d\\ude00")).is_ok());
            for middle in bad {
                assert!(Tree::parse(&body(middle)).is_err(), "{middle:?} at {place}");
            }
        }
    }
}

fn tidy(text: &str) -> String {
    let is_line_end = |character| LINE_ENDS.contains(character);
    if text.trim().contains(is_line_end) {
        let leading = &text[..text.len() - text.trim_start().len()];
        let lines = &text[leading.rfind(['\n', '\r']).map_or(0, |end| end + 1)..];
        return lines.trim_end_matches(is_line_end).replace("\r\n", "\n");
    }
    let (line, mut tidy, mut awaited) = (text.trim(), String::new(), None);
    for (place, character) in line.char_indices() {
        let word = tidy.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap();
        let mut quotes = "\"`'“‘「".chars().zip("\"`'”’」".chars());
        let closer = quotes.find_map(|(opener, closer)| (opener == character).then_some(closer));
        if awaited.is_some() {
            awaited.take_if(|closer| *closer == character && !tidy.ends_with('\\'));
        } else if character.is_whitespace() {
            tidy.extend((!tidy.ends_with(' ')).then_some(' '));
            continue;
        } else if character != '\'' || ["", "r"].contains(&word) {
            awaited = closer.filter(|&closer| line.rfind(closer) > Some(place));
        }
        tidy.push(character);
    }
    tidy
}

#[test]
fn a_question_is_tidied_alike_wherever_its_spaces_and_quotes_fall() {
    let policy = Policy::parse(POLICY).unwrap();
    let spaces = Vec::from_iter(('\0'..=char::MAX).filter(|c| c.is_whitespace()));
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let is_one_line = random.bool();
        let spaces = (spaces.iter().copied()).filter(|&c| !is_one_line || !LINE_ENDS.contains(c));
        let mut alphabet = some_of(spaces.chain("\"`'“”‘’「」\\§あ中".chars()), random);
        alphabet.extend(vec![' '; random.usize(..=alphabet.len())]);
        let mut question = text(&alphabet, random);
        if random.bool() {
            question = question.replace('\r', "\r\n");
        }
        let body = json!({ "q": question }).to_string();
        let parts = explain(&policy, &sample("/", body.as_bytes())).parts;
        assert_eq!(
            str::from_utf8(&parts.last().unwrap().1).unwrap(),
            format!("{{\"q\":{}}}", quoted(&tidy(&question))),
            "seed {seed}"
        );
    }
}

/// In hundredths of a token.
fn weight(text: &str) -> u64 {
    let of_character = |character: char| match character {
        'a'..='z' | ' ' => 21,
        'A'..='Z' => 40,
        '0'..='9' => 70,
        _ => [60, 50, 100, 200][character.len_utf8() - 1],
    };
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/-_=\r\n".contains(c);
    let is_attachment =
        |run: &&str| run.len() > 4096 && run.matches(['\r', '\n']).count() <= run.len() / 30;
    let attachments = text.split(|c| !is_base64(c)).filter(is_attachment);
    attachments.fold(text.chars().map(of_character).sum(), |total, run| {
        total + 100_000 - run.chars().map(of_character).sum::<u64>()
    })
}

#[test]
fn an_estimate_is_the_sum_of_its_characters_and_attachments() {
    let policy = Policy::parse(POLICY).unwrap();
    let route = route(&policy, &sample("/", b""), true)
        .routed()
        .unwrap()
        .route;
    let base64 = "azAZ09+/-_=mnopq";
    for seed in 0..250 {
        let random = &mut Rng::with_seed(seed);
        let mut text = String::new();
        for _ in 0..random.usize(..4) {
            let length = [random.usize(..70), random.usize(4080..4120), 9000][random.usize(..3)];
            let (line, kinds) = (random.usize(27..34), [8, 16][random.usize(..2)]);
            text.extend((1..=length).map(|place| match place % line {
                0 => ['\r', '\n'][random.usize(..2)],
                _ => base64.as_bytes()[random.usize(..kinds)].into(),
            }));
            // The neighbours of each range of base64.
            let others = Vec::from_iter("*,.:@[`{ é中😀".chars());
            text.extend(random.choice(others));
        }
        let body = json!([text, 1]).to_string();
        assert_eq!(
            Facts::of_tree(&Tree::parse(body.as_bytes()).unwrap(), route)
                .forecast
                .prompt,
            weight(&text).div_ceil(100) + 1,
            "seed {seed}"
        );
    }
}
