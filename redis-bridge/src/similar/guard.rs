//! What embeddings blur and answers depend on: numbers, identifiers, names, negation and opposites.
//! Two questions are compared only if they are equal in all of it.

use ragweir_protocol::{Hasher, ShortDigest};

const NEGATIONS: &str = "no not never none nothing nobody nowhere neither nor non without cannot \
    unable cant wont dont doesnt didnt isnt arent wasnt werent hasnt havent hadnt couldnt shouldnt \
    wouldnt mustnt";

/// `one` is mostly a pronoun, and counts only after one of these.
const NUMBERS: &str = "zero two three four five six seven eight nine ten eleven twelve thirteen \
    fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy \
    eighty ninety hundred thousand million billion half dozen twice second third fourth fifth \
    sixth seventh eighth ninth tenth";

const DATES: &str = "today tonight tomorrow yesterday monday tuesday wednesday thursday friday \
    saturday sunday january february march april june july august september october november \
    december";

/// One side of each pair of opposites, by the starts of its words. The other side has no mark, which
/// tells the two apart just as well, and lets it match a question that names neither.
const OPPOSITES: [&str; 14] = [
    "disabl deactivat",
    "disconnect detach",
    "disallow forbid prohibit deny denie",
    "decreas reduc lower downgrad",
    "remov delet eras",
    "exclud except",
    "export",
    "download",
    "decrypt decod",
    "logout signout",
    "minim lowest smallest cheapest shortest earliest oldest worst",
    "invalid inactiv incorrect insecur illegal impossib ineligib",
    "sell",
    "hide hidden",
];
/// The same, for words that also begin unrelated ones.
const SHORT_OPPOSITES: &str = "off before less fewer below least close stop false min";
/// `un` reverses a word, unless that begins like one of these.
const NOT_REVERSED: &str = "under unit univers union uniq unif until";

const CHINESE_NEGATIONS: &str = "不没沒无無未非别別勿否莫";
const CHINESE_NUMERALS: &str = "〇零一二两兩三四五六七八九十百千万萬亿億半";
const CHINESE_MARKS: &str = "关 關 禁 停 取消 删 刪 移除 解锁 解鎖 解绑 解綁 解冻 解凍 解除 退出 注销 註銷 \
    拒绝 拒絕 减 減 降 最低 最少 最小 之前 以前 以下 卖 賣 导出 導出 转出 轉出 下载 下載 隐藏 隱藏 \
    今天 明天 昨天 今年 明年 去年";

/// Salted with the partition, so that equal marks cannot be told across tenants.
pub fn digest(partition: &[u8], question: &str) -> ShortDigest {
    let hasher = Hasher::new("guard").field(partition);
    hasher.fields(marks(question)).finish_short()
}

/// In the question's order, since "USD to EUR" is not "EUR to USD".
fn marks(question: &str) -> Vec<String> {
    let text: String = question.chars().map(plain).collect();
    let mut marks = chinese_marks(&text);
    let (mut starts_sentence, mut after_number) = (true, false);
    for piece in text.split(|c: char| c.is_whitespace() || is_chinese(c)) {
        // A leading dot stays, as in `.5` and `.env`.
        let is_wrapping = |c| ",;:!?\"'()[]{}`".contains(c);
        let word = piece.trim_end_matches(|c| c == '.' || is_wrapping(c));
        let word = word.trim_start_matches(is_wrapping);
        if word.is_empty() {
            // Between Chinese characters, a capital does not come from starting a sentence.
            starts_sentence = piece.ends_with(['.', '?', '!']);
            continue;
        }
        let lower = word.to_lowercase();
        if is_identifier(word) && !listed(NEGATIONS, &lower) {
            marks.push(lower);
        } else {
            let before = marks.len();
            for part in lower.split(|c: char| !c.is_alphabetic() && c != '\'') {
                let counts = listed(NUMBERS, part) || (after_number && part == "one");
                after_number = counts;
                marks.extend(counts.then_some(part).or(mark(part)).map(str::to_owned));
            }
            if marks.len() == before && !starts_sentence && is_name(word) {
                marks.push(lower);
            }
        }
        starts_sentence = piece.ends_with(['.', '?', '!']);
    }
    marks
}

fn mark(word: &str) -> Option<&str> {
    let begins = |list: &str| list.split(' ').any(|start| word.starts_with(start));
    if word.ends_with("n't") || listed(NEGATIONS, word) {
        return Some("not");
    }
    let reversed = word.len() > 3 && word.starts_with("un") && !begins(NOT_REVERSED);
    if reversed || listed(DATES, word) || listed(SHORT_OPPOSITES, word) {
        return Some(word);
    }
    let side = OPPOSITES.into_iter().find(|side| begins(side))?;
    side.split(' ').next()
}

/// Has a digit, a symbol, an inner dot or an inner capital: `3`, `C++`, `a.txt`, `USD`, `getUser`.
fn is_identifier(word: &str) -> bool {
    let is_prose = |c: char| c.is_alphabetic() || "'-,;!?\"()".contains(c);
    word.starts_with('-')
        || !word.chars().all(is_prose)
        || word.chars().skip(1).any(char::is_uppercase)
}

fn is_name(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word != "I" && !word.starts_with("I'")
}

fn chinese_marks(text: &str) -> Vec<String> {
    let mut marks = Vec::new();
    if text.is_ascii() {
        return marks;
    }
    // A lone 一 is mostly an article, as in 一个 and 一下.
    let numbers = text.split(|c| !CHINESE_NUMERALS.contains(c));
    marks.extend(
        numbers
            .filter(|n| !["", "一"].contains(n))
            .map(str::to_owned),
    );
    for (at, character) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        if CHINESE_NEGATIONS.contains(character) {
            // 能不能 and 是否 ask, and deny nothing.
            let around = (before.chars().next_back(), rest.chars().nth(1));
            let asks = (around.0.is_some() && around.0 == around.1)
                || (character == '否' && before.ends_with(['是', '能', '可']));
            marks.extend((!asks).then(|| "not".to_owned()));
        } else if is_chinese(character) {
            let found = CHINESE_MARKS.split(' ').find(|mark| rest.starts_with(mark));
            marks.extend(found.map(str::to_owned));
        }
    }
    marks
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Ideographs and their punctuation.
fn is_chinese(character: char) -> bool {
    matches!(character, '\u{3000}'..='\u{303f}' | '\u{3400}'..='\u{9fff}')
}

fn plain(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => {
            char::from_u32(u32::from(character) - 0xfee0).unwrap_or(character)
        }
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use super::marks;

    #[test]
    fn questions_that_differ_in_what_matters_have_different_marks() {
        for (one, other) in [
            ("How do I enable alerts?", "How do I disable alerts?"),
            ("Turn alerts on", "Turn alerts off"),
            ("Can I lock my card?", "Can I unlock my card?"),
            ("Why can I log in?", "Why cannot I log in?"),
            ("Why can I log in?", "Why can’t I log in?"),
            ("Is it refundable?", "Is it non-refundable?"),
            ("A room for 3 nights", "A room for 13 nights"),
            ("Is 1.5 enough?", "Is 15 enough?"),
            ("Is 5 allowed?", "Is -5 allowed?"),
            ("Is 5 allowed?", "Is .5 allowed?"),
            ("For twenty days", "For twenty-one days"),
            ("Change USD to EUR", "Change EUR to USD"),
            ("What is max_size?", "What is max_age?"),
            ("What is in plan A?", "What is in plan B?"),
            ("Do you ship to Austria?", "Do you ship to Australia?"),
            ("Open on monday?", "Open on sunday?"),
            ("如何开启通知？", "如何关闭通知？"),
            ("我能退款吗", "我不能退款吗"),
            ("三天内能到吗", "十三天内能到吗"),
            ("订单A17在哪里", "订单A18在哪里"),
            ("住３晚", "住１３晚"),
        ] {
            assert_ne!(marks(one), marks(other), "{one} / {other}");
        }
    }

    #[test]
    fn other_words_for_the_same_have_the_same_marks() {
        for (one, other) in [
            (
                "Where is my card?",
                "Hello. Tell me where I'd find that one",
            ),
            ("It hasn't come", "It did NOT arrive"),
            ("Disable alerts", "How about deactivating alerts?"),
            ("I understand the offer", "I get the deal"),
            ("Is order 17 late?", "Where is order 17"),
            ("能不能查一下订单１７？", "是否可以查订单17"),
        ] {
            assert_eq!(marks(one), marks(other), "{one} / {other}");
        }
    }
}
