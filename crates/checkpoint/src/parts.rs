//! The names of models that are split over several files.

/// A file name such as `model-00002-of-00003.gguf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartName<'a> {
    pub stem: &'a str,
    /// Counts from 1.
    pub number: usize,
    pub count: usize,
    extension: &'a str,
}

impl<'a> PartName<'a> {
    /// `None` if `name` is not that of a numbered part.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let (number, count) = (five_digits(number)?, five_digits(count)?);
        (1..=count).contains(&number).then_some(Self { stem, number, count, extension })
    }

    /// The names of all the parts that `name` belongs to, in order: itself alone if it is not numbered.
    pub fn family(name: &str) -> Vec<String> {
        match PartName::parse(name) {
            Some(PartName { stem, count, extension, .. }) => {
                (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.{extension}")).collect()
            }
            None => vec![name.to_owned()],
        }
    }

    /// The name of each model among `names`: of a split one, that of its first part.
    pub fn models(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let first_part = |name: &str| match PartName::parse(name) {
            Some(PartName { stem, count, extension, .. }) => format!("{stem}-00001-of-{count:05}.{extension}"),
            None => name.to_owned(),
        };
        let mut models: Vec<String> = names.into_iter().map(first_part).collect();
        models.sort();
        models.dedup();
        models
    }
}

fn five_digits(text: &str) -> Option<usize> {
    text.parse().ok().filter(|_| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit()))
}
