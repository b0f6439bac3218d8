mod catalogue;
mod pytorch;
