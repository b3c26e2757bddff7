//! Reordered fields, slices, iterators and enums.
#![no_std]

use core::ffi::CStr;

unsafe extern "C" {
    fn note(address: *const u8, name: *const core::ffi::c_char, size: usize, count: usize);
    fn allocate(size: usize) -> *mut u8;
}

pub mod world {
    pub struct Particle {
        pub alive: bool,
        pub speed: i64,
        pub age: u32,
        pub nest: Option<&'static Nest>,
    }

    pub struct Nest {
        pub food: i64,
        pub size: i64,
    }

    pub struct Swarm {
        pub rounds: u64,
        pub particles: &'static mut [Particle],
    }
}
use world::{Particle, Swarm};

fn new<T>(name: &CStr, count: usize) -> &'static mut [T] {
    // SAFETY: the memory is zeroed and never freed, and zero is a value of each type but `Swarm`,
    // whose slice is written before it is read.
    unsafe {
        let address = allocate(count * size_of::<T>());
        note(address, name.as_ptr(), size_of::<T>(), count);
        core::slice::from_raw_parts_mut(address.cast(), count)
    }
}

#[inline(never)]
pub fn iterated(particles: &[Particle]) -> i64 {
    particles.iter().filter(|particle| !particle.alive).map(|particle| particle.speed).sum()
}

#[inline(never)]
pub fn indexed(swarm: &mut Swarm, n: usize) {
    swarm.particles[n].age += 1;
}

#[inline(never)]
pub fn optional(particle: &Particle) -> i64 {
    particle.nest.map_or(0, |nest| nest.size)
}

#[unsafe(no_mangle)]
pub extern "C" fn workload() -> i64 {
    let swarm = &mut new::<Swarm>(c"struct swarm::world::Swarm", 1)[0];
    swarm.particles = new(c"struct swarm::world::Particle", 11);
    swarm.particles[1].nest = new(c"struct swarm::world::Nest", 1).first();
    indexed(swarm, core::hint::black_box(2));
    iterated(swarm.particles) + optional(&swarm.particles[1])
}
