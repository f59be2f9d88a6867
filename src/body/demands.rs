//! The members that make a call dearer than its text shows: tiers, the provider's tools, further models, and
//! whatever the provider adds to the prompt.

use std::rc::Rc;

use crate::forecast::{StreamOptions, model_name};
use crate::json::{Seen, Visitor};
use crate::policy::Tool;

/// The longest prompt that models take, in tokens.
const LARGEST_WINDOW: u64 = 1 << 20;
/// The most tokens that a provider is known to charge for one picture.
const LARGEST_PICTURE: u64 = 50_000;
const MOST_MODELS: usize = 8;

/// By how a tool's `type` begins. Each adds its results to the prompt, and those with a `Tool` have a fee.
const PROVIDERS_TOOLS: [(&str, Option<Tool>); 8] = [
    ("web_search", Some(Tool::WebSearch)),
    ("file_search", Some(Tool::FileSearch)),
    ("code_interpreter", Some(Tool::CodeInterpreter)),
    ("code_execution", Some(Tool::CodeExecution)),
    ("image_generation", Some(Tool::ImageGeneration)),
    ("web_fetch", None),
    ("advisor", None),
    ("mcp", None),
];

#[derive(Debug, Default, PartialEq)]
pub struct Demands {
    /// These two are empty if the request leaves them to the provider.
    pub service_tier: Rc<str>,
    pub speed: Rc<str>,
    pub tools: Vec<Tool>,
    /// The highest bound that it sets on a tool's uses.
    pub most_uses: Option<u64>,
    /// Advisors and fallbacks.
    pub models: Vec<Rc<str>>,
    /// It has a `cache_control`.
    pub writes_cache: bool,
}

/// What the next value is.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Type,
    MediaType,
    /// A text here names something whose size only the provider knows.
    Reference,
    /// So does an object.
    SavedPrompt,
    Conversation,
    Model,
    MostUses,
    IncludeUsage,
    WebSearchOptions,
}

/// The member of the body that is being read.
#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    Tools,
    Fallbacks,
    Models,
    StreamOptions,
    Input,
    #[default]
    Other,
}

#[derive(Default)]
pub struct DemandReader {
    depth: usize,
    section: Section,
    role: Option<Role>,
    pub demands: Demands,
    pub stream_options: StreamOptions,
    /// Whether the open item of `input` has an id, and whether it has more than that and a type.
    item: [bool; 2],
    pictures: u64,
    is_open_ended: bool,
    pub has_too_many_models: bool,
}

impl DemandReader {
    /// The most tokens that the prompt has beside its text.
    pub fn unseen(&self, attached_bytes: u64) -> u32 {
        let most = match self.is_open_ended {
            true => LARGEST_WINDOW,
            false => attached_bytes.saturating_add(self.pictures * LARGEST_PICTURE),
        };
        most.min(LARGEST_WINDOW) as u32
    }

    fn offer(&mut self, tool: Option<Tool>) {
        self.is_open_ended = true;
        let tools = &mut self.demands.tools;
        tools.extend(tool.filter(|tool| !tools.contains(tool)));
    }

    fn name_model(&mut self, name: &[u8]) {
        let (models, name) = (
            &mut self.demands.models,
            model_name(&String::from_utf8_lossy(name)),
        );
        self.has_too_many_models |= models.len() == MOST_MODELS;
        models.extend((models.len() < MOST_MODELS).then_some(name));
    }

    fn top_member(&mut self, name: &[u8]) -> Option<Role> {
        self.section = match name {
            b"input" => Section::Input,
            b"tools" => Section::Tools,
            b"fallbacks" => Section::Fallbacks,
            b"models" => Section::Models,
            b"stream_options" => Section::StreamOptions,
            _ => Section::Other,
        };
        match name {
            b"stream_options" => self.stream_options = StreamOptions::WithoutUsage,
            b"mcp_servers" | b"data_sources" => self.is_open_ended = true,
            b"cache_control" => self.demands.writes_cache = true,
            b"previous_response_id" | b"cachedContent" | b"cached_content" => {
                return Some(Role::Reference);
            }
            b"conversation" => return Some(Role::Conversation),
            b"prompt" => return Some(Role::SavedPrompt),
            b"max_tool_calls" => return Some(Role::MostUses),
            b"web_search_options" => return Some(Role::WebSearchOptions),
            _ => {}
        }
        None
    }

    /// Gemini names a tool by a member.
    fn tool_member(&mut self, name: &[u8]) -> Option<Role> {
        match name {
            b"type" => return Some(Role::Type),
            b"model" => return Some(Role::Model),
            b"max_uses" => return Some(Role::MostUses),
            b"cache_control" => self.demands.writes_cache = true,
            _ if name.starts_with(b"googleSearch") || name.starts_with(b"google_search") => {
                self.offer(Some(Tool::WebSearch))
            }
            b"googleMaps" | b"google_maps" => self.offer(Some(Tool::GoogleMaps)),
            b"urlContext" | b"url_context" | b"fileSearch" | b"file_search" | b"codeExecution"
            | b"code_execution" => self.offer(None),
            _ => {}
        }
        None
    }
}

impl Visitor for DemandReader {
    fn member(&mut self, name: &[u8]) {
        if let (3, Section::Input, [has_id, has_more]) = (self.depth, self.section, &mut self.item)
        {
            *has_id |= name == b"id";
            *has_more |= name != b"id" && name != b"type";
        }
        self.role = match (self.depth, self.section, name) {
            (1, ..) => self.top_member(name),
            (2 | 3, Section::Tools, _) => self.tool_member(name),
            (_, Section::Tools, _) => None,
            (3, Section::Fallbacks, b"model") => Some(Role::Model),
            (2, Section::StreamOptions, b"include_usage") => Some(Role::IncludeUsage),
            (.., b"type") => Some(Role::Type),
            (.., b"media_type" | b"mimeType" | b"mime_type") => Some(Role::MediaType),
            (.., b"file_id" | b"file_url" | b"file_data" | b"fileUri" | b"file_uri") => {
                Some(Role::Reference)
            }
            (.., b"cache_control") => {
                self.demands.writes_cache = true;
                None
            }
            _ => None,
        };
    }

    fn wants_text(&self) -> bool {
        self.role.is_some_and(|role| role != Role::SavedPrompt) || self.section == Section::Models
    }

    fn text(&mut self, text: &[u8]) {
        match (self.role.take(), self.section) {
            (Some(Role::Model), _) | (_, Section::Models) => self.name_model(text),
            (Some(Role::Type), Section::Tools) => {
                let known = PROVIDERS_TOOLS
                    .iter()
                    .find(|(start, _)| text.starts_with(start.as_bytes()));
                known.inspect(|(_, tool)| self.offer(*tool));
            }
            (Some(Role::Type), _) => match text {
                b"image" | b"image_url" | b"input_image" => self.pictures += 1,
                b"item_reference" | b"url" | b"video_url" => self.is_open_ended = true,
                _ => {}
            },
            (Some(Role::MediaType), _) => self.is_open_ended |= text == b"application/pdf",
            (Some(Role::Reference | Role::Conversation), _) => {
                self.is_open_ended |= !text.is_empty()
            }
            _ => {}
        }
    }

    fn word(&mut self, word: &[u8]) {
        match self.role.take() {
            Some(Role::IncludeUsage) if word == b"true" => {
                self.stream_options = StreamOptions::WithUsage
            }
            Some(Role::MostUses) => {
                let uses = Seen::Text(&String::from_utf8_lossy(word)).as_count();
                self.demands.most_uses = self.demands.most_uses.max(uses);
            }
            _ => {}
        }
    }

    fn open(&mut self, is_object: bool) {
        match self.role.take().filter(|_| is_object) {
            Some(Role::SavedPrompt | Role::Conversation) => self.is_open_ended = true,
            Some(Role::WebSearchOptions) => self.offer(Some(Tool::WebSearch)),
            _ => {}
        }
        self.depth += 1;
    }

    fn close(&mut self) {
        // A reference to a stored item needs no type.
        self.is_open_ended |= self.depth == 3 && std::mem::take(&mut self.item) == [true, false];
        (self.depth, self.role) = (self.depth.saturating_sub(1), None);
    }
}
