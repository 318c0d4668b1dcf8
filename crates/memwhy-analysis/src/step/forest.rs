//! The modules of a census, as trees: which are running, and which are repeats of one another.

use memwhy_record::{ModelCensus, Module};
use rustc_hash::FxHashMap;

pub struct Forest<'a> {
    pub modules: &'a [Module],
    pub children: Vec<Vec<usize>>,
    /// With its descendants'.
    pub parameters: Vec<f64>,
    pub kept: Vec<f64>,
    /// It or a descendant is being called.
    pub is_running: Vec<bool>,
    /// Modules of one class whose paths differ only in their numbers, in order.
    groups: Vec<Vec<usize>>,
    group_of: Vec<usize>,
    /// The root of the model that the step is of.
    pub model: usize,
}

impl<'a> Forest<'a> {
    /// `None` if no module has weights.
    pub fn of(census: &'a ModelCensus) -> Option<Self> {
        let (modules, count) = (census.modules.as_slice(), census.modules.len());
        let (mut children, mut is_running) = (vec![Vec::new(); count], vec![false; count]);
        let mut parameters: Vec<f64> = modules.iter().map(|module| module.parameter_bytes as f64).collect();
        let mut kept: Vec<f64> = modules.iter().map(|module| module.kept_bytes as f64).collect();
        census.calls.iter().filter_map(|call| call.module).for_each(|index| is_running[index as usize] = true);
        for (index, parent) in (0..count).rev().filter_map(|index| Some((index, modules[index].parent? as usize))) {
            children[parent].push(index);
            (parameters[parent], kept[parent]) = (parameters[parent] + parameters[index], kept[parent] + kept[index]);
            is_running[parent] |= is_running[index];
        }
        children.iter_mut().for_each(|children| children.reverse());

        let (mut numbers, mut groups, mut group_of) = (FxHashMap::default(), Vec::new(), Vec::new());
        for (index, module) in modules.iter().enumerate() {
            let name: String = module.name.chars().filter(|letter| !letter.is_ascii_digit()).collect();
            let place = module.parent.map(|parent| group_of[parent as usize]).ok_or(index);
            let group = *numbers.entry((place, name, &module.class)).or_insert(groups.len());
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(index);
            group_of.push(group);
        }
        let roots = (0..count).filter(|&index| modules[index].parent.is_none() && parameters[index] > 0.0);
        let model = roots.max_by_key(|&root| (is_running[root], kept[root] as u64, parameters[root] as u64))?;
        Some(Self { modules, children, parameters, kept, is_running, groups, group_of, model })
    }

    pub fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.modules.len()).filter(|&index| self.modules[index].parent.is_none())
    }

    /// From its parent up.
    pub fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        let parent = |&index: &usize| self.modules[index].parent.map(|parent| parent as usize);
        std::iter::successors(parent(&index), parent)
    }

    pub fn root_of(&self, index: usize) -> usize {
        self.ancestors(index).last().unwrap_or(index)
    }

    pub fn in_model(&self) -> impl Iterator<Item = (usize, &'a Module)> {
        self.modules.iter().enumerate().filter(|&(index, _)| self.root_of(index) == self.model)
    }

    /// Itself included. A container has none, since its like may hold any number of modules.
    pub fn peers(&self, index: usize) -> &[usize] {
        let is_container = self.modules[index].class.starts_with("torch.nn.modules.container.");
        let is_item = self.modules[index].name.parse::<u32>().is_ok();
        if is_container && !is_item { &[] } else { &self.groups[self.group_of[index]] }
    }

    pub fn has_convolution(&self, module: usize) -> bool {
        self.modules[module].class.starts_with("torch.nn.modules.conv.")
            || self.children[module].iter().any(|&child| self.has_convolution(child))
    }

    /// The repeated parts that have much of the model's weights, such as an encoder's layers and a decoder's. The
    /// heaviest is first.
    pub fn stacks(&self) -> Vec<&[usize]> {
        const LEAST_SHARE: f64 = 0.25;
        let is_first = |(index, peers): &(usize, &[usize])| peers.len() > 1 && peers[0] == *index;
        let firsts = self.in_model().map(|(index, _)| (index, self.peers(index))).filter(is_first);
        let mut groups: Vec<&[usize]> = firsts.map(|(_, peers)| peers).collect();
        // Stages and the layers in them have the same weights.
        groups.sort_by_key(|group| std::cmp::Reverse((self.weights_of(group) as u64, group.len())));
        let mut stacks: Vec<&[usize]> = Vec::new();
        for group in groups.into_iter().take(64) {
            let is_within =
                |inner: &[usize], outer: &[usize]| self.ancestors(inner[0]).any(|above| outer.contains(&above));
            let is_large =
                stacks.first().is_none_or(|first| self.weights_of(group) >= LEAST_SHARE * self.weights_of(first));
            if is_large && !stacks.iter().any(|stack| is_within(group, stack) || is_within(stack, group)) {
                stacks.push(group);
            }
        }
        stacks
    }

    pub fn weights_of(&self, modules: &[usize]) -> f64 {
        modules.iter().map(|&index| self.parameters[index]).sum()
    }

    /// The layers, in the usual sense: the stack that is running, or else the heaviest.
    pub fn blocks(&self) -> &[usize] {
        let stacks = self.stacks();
        let running = stacks.iter().find(|stack| stack.iter().any(|&block| self.is_running[block]));
        running.or(stacks.first()).copied().unwrap_or_default()
    }
}
