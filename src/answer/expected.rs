use crate::api_call::Makes;
use crate::policy::Purpose;

/// What the request leads one to expect of its answer.
#[derive(Clone, Copy)]
pub struct Expected {
    pub purpose: Purpose,
    pub stream: bool,
    /// The backend runs its model before it retrieves, so an answer that found nothing has a cost.
    pub prepares: bool,
    pub makes: Makes,
}
